#include "lib/Onnx/Ops/Shared/LoopBuilder.h"

#include "dropforge/IR/Ops/Loops.h"
#include "lib/Onnx/Ops/Shared/StackedSequence.h"

namespace dropforge {

void Body::fill(function_ref<void()> build) {
  OpBuilder::InsertionGuard guard(node.graph.builder);
  node.graph.builder.setInsertionPointToEnd(block.get());
  auto scope = node.facts.enterScope();
  build();
}

Value Body::addArgument(Type type, const std::set<size_t> &varying) {
  Shape shape = getShape(type);
  for (size_t axis : varying)
    shape[axis] = sizes.emplace_back(node.facts.makeSymbol());
  return block->addArgument(getTensorType(shape, getElementTypeOrSelf(type)), node.graph.location);
}

bool Body::owns(const Dim &size) const {
  if (!size.isDataDependent())
    return false;
  std::set<Dim> own = getSymbolsBoundWithin(*block);
  own.insert(sizes.begin(), sizes.end());
  return dependsOnAny(size, own);
}

ValueRange Body::finish(ValueRange initial, ValueRange yielded) {
  OpBuilder &builder = node.graph.builder;
  Shape finals = {node.facts.makeSymbol()};
  SmallVector<Type> results;
  for (auto [position, value] : llvm::enumerate(yielded)) {
    bool isCarried = position < initial.size();
    Shape shape = getShape(isCarried ? block->getArgument(position) : value);
    for (Dim &size : shape)
      if (llvm::is_contained(sizes, size))
        size = finals.emplace_back(node.facts.makeSymbol());
    if (!isCarried)
      shape.insert(shape.begin(), finals.front());
    results.push_back(getTensorType(shape, getElementType(value)));
  }
  fill([&] { YieldOp::create(builder, node.graph.location, yielded); });
  auto loop = WhileOp::create(builder, node.graph.location, results, initial,
                              builder.getAttr<DimsAttr>(sizes), builder.getAttr<DimsAttr>(finals));
  loop.getBodyRegion().push_back(block.release());
  return loop.getResults();
}

namespace {

/// One datum that a loop gives.
struct Slot {
  /// Only a stack whose tensors keep one shape is not carried, since the op builds that itself.
  bool isCarried;
  OnnxValue initial;
  /// Of the stack that stands for an empty list, once a step has shown what goes into it.
  Type emptyStack = nullptr;
  std::set<size_t> varying = {};
};

class LoopBuilder {
public:
  LoopBuilder(Node &node, ArrayRef<OnnxValue> initial, size_t stackCount)
      : node(node), graph(node.graph), given(initial.size()) {
    for (const OnnxValue &datum : initial)
      slots.push_back({true, toStack(node, datum)});
    slots.append(stackCount, {false, OnnxValue::list({})});
  }

  /// Nothing if a slot turned out to be more general than the body was built for.
  std::optional<Outputs> tryBuilding(StepBuilder buildStep) {
    Body body(node);
    SmallVector<Value> initial;
    SmallVector<OnnxValue> current;
    for (Slot &slot : slots) {
      if (Type type = std::exchange(slot.emptyStack, nullptr))
        slot.initial =
            OnnxValue::stack(graph.filled(0, getShape(type), getElementTypeOrSelf(type)));
      OnnxValue &argument = current.emplace_back(slot.initial);
      if (argument.tensor)
        argument.tensor =
            body.addArgument(initial.emplace_back(argument.tensor).getType(), slot.varying);
    }

    bool isSettled = true;
    SmallVector<Value> carried, stacked;
    body.fill([&] {
      Outputs next = buildStep(body.step, ArrayRef(current).take_front(given));
      for (auto [position, slot, before, after] : llvm::enumerate(slots, current, next)) {
        if (position >= given) {
          if (after.kind != OnnxValue::Tensor)
            refuse("a scan output must be a tensor, but is {0}", after.describe());
          slot.isCarried |=
              llvm::any_of(getShape(after.tensor), std::bind_front(&Body::owns, &body));
          if (!slot.isCarried) {
            stacked.push_back(after.tensor);
            continue;
          }
          after = append(node, before, after.tensor);
        }
        after = toStack(node, after);
        isSettled &= fits(slot, body, before, after);
        if (isSettled && before.tensor)
          carried.push_back(respell(after.tensor, before.tensor, slot.varying));
      }
    });
    if (!isSettled)
      return std::nullopt;

    ValueRange results =
        body.finish(initial, llvm::to_vector(llvm::concat<Value>(carried, stacked)));
    auto nextCarried = results.begin(), nextStack = results.begin() + ptrdiff_t(carried.size());
    Outputs outputs;
    for (const Slot &slot : slots) {
      OnnxValue &output = outputs.emplace_back(slot.initial);
      if (outputs.size() > given)
        output = OnnxValue(slot.isCarried ? *nextCarried++ : *nextStack++);
      else if (output.tensor)
        output.tensor = *nextCarried++;
    }
    return outputs;
  }

private:
  /// Makes the slot more general if it does not.
  bool fits(Slot &slot, const Body &body, const OnnxValue &before, const OnnxValue &after) {
    if (before.kind == OnnxValue::List && after.kind == OnnxValue::Stack) {
      Shape shape = getShape(after.tensor);
      for (auto [axis, size] : llvm::enumerate(shape))
        if (axis == 0 || body.owns(size)) {
          slot.varying.insert(axis);
          size = 0;
        }
      slot.emptyStack = getTensorType(shape, getElementType(after.tensor));
      return false;
    }
    if (before.kind != after.kind)
      refuse("a carried value must keep its kind, but {0} becomes {1}", before.describe(),
             after.describe());
    if (!before.tensor)
      return true;
    if (getRank(before.tensor) != getRank(after.tensor) ||
        getElementType(before.tensor) != getElementType(after.tensor))
      refuse("a carried value must keep its type and rank, but {0} {1} becomes {2} {3}",
             getElementName(before.tensor.getType()), toString(getShape(before.tensor)),
             getElementName(after.tensor.getType()), toString(getShape(after.tensor)));
    size_t known = slot.varying.size();
    for (auto [axis, size, next] : llvm::enumerate(getShape(before.tensor), getShape(after.tensor)))
      if (node.facts.resolve(size) != node.facts.resolve(next))
        slot.varying.insert(axis);
    return slot.varying.size() == known;
  }

  /// Spells the sizes that do not vary as the argument does.
  Value respell(Value next, Value argument, const std::set<size_t> &varying) {
    Shape shape = getShape(argument);
    for (size_t axis : varying)
      shape[axis] = getShape(next)[axis];
    return graph.rebind(next, shape);
  }

  Node &node;
  GraphBuilder &graph;
  size_t given;
  SmallVector<Slot> slots;
};

} // namespace

Outputs buildLoop(Node &node, ArrayRef<OnnxValue> initial, size_t stackCount,
                  StepBuilder buildStep) {
  LoopBuilder loop(node, initial, stackCount);
  for (int32_t firstSite = node.state.randomSites;; node.state.randomSites = firstSite)
    if (std::optional<Outputs> outputs = loop.tryBuilding(buildStep))
      return *outputs;
}

} // namespace dropforge
