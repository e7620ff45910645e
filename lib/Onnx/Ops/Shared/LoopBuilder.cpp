#include "lib/Onnx/Ops/Shared/LoopBuilder.h"

#include "dropforge/IR/Ops/Loops.h"
#include "lib/Onnx/Ops/Shared/StackedSequence.h"

namespace dropforge {

void LoopBody::fill(function_ref<void()> build) {
  OpBuilder::InsertionGuard guard(node.graph.builder);
  node.graph.builder.setInsertionPointToEnd(block.get());
  auto scope = node.facts.enterScope();
  build();
}

Value LoopBody::addArgument(Type type, const std::set<size_t> &varying) {
  Shape shape = getShape(type);
  for (size_t axis : varying)
    shape[axis] = sizes.emplace_back(node.facts.makeSymbol());
  return block->addArgument(getTensorType(shape, getElementTypeOrSelf(type)), node.graph.location);
}

bool LoopBody::isLocal(const Dim &size) const {
  if (!size.isDataDependent())
    return false;
  std::set<Dim> own = getSymbolsBoundWithin(*block);
  own.insert(sizes.begin(), sizes.end());
  return dependsOnAny(size, own);
}

ValueRange LoopBody::finish(ValueRange initial, ValueRange yielded) {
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

/// What is assumed so far about one result of the loop: a loop-carried value or a scan output.
struct Slot {
  /// False for a scan output that `df.while` can stack itself. One whose shape depends on the
  /// iteration is carried as a stack instead, to which the body appends.
  bool isCarried;
  OnnxValue initial;
  /// The type of the empty stack that replaces an initial empty list in the next attempt. The list
  /// has no element type or rank until the body shows what goes into it.
  Type emptyStack = nullptr;
  /// The axes whose size changes between iterations.
  std::set<size_t> varying = {};
};

class LoopBuilder {
public:
  LoopBuilder(Node &node, ArrayRef<OnnxValue> initial, size_t stackCount)
      : node(node), graph(node.graph), carriedCount(initial.size()) {
    for (const OnnxValue &value : initial)
      slots.push_back({true, toStack(node, value)});
    slots.append(stackCount, {false, OnnxValue::list({})});
  }

  /// Builds the loop with the slots' current assumptions. If the body breaks one, widens that slot,
  /// discards the body and returns nothing.
  std::optional<Outputs> tryBuilding(IterationBuilder buildIteration) {
    LoopBody body(node);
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

    bool isFixedPoint = true;
    SmallVector<Value> carried, stacked;
    body.fill([&] {
      Outputs next = buildIteration(body.iteration, ArrayRef(current).take_front(carriedCount));
      for (auto [position, slot, before, after] : llvm::enumerate(slots, current, next)) {
        if (position >= carriedCount) {
          if (after.kind != OnnxValue::Tensor)
            refuse("a scan output must be a tensor, but is {0}", after.describe());
          slot.isCarried |=
              llvm::any_of(getShape(after.tensor), std::bind_front(&LoopBody::isLocal, &body));
          if (!slot.isCarried) {
            stacked.push_back(after.tensor);
            continue;
          }
          after = append(node, before, after.tensor);
        }
        after = toStack(node, after);
        isFixedPoint &= fitsOrWiden(slot, body, before, after);
        if (isFixedPoint && before.tensor)
          carried.push_back(rebindLikeArgument(after.tensor, before.tensor, slot.varying));
      }
    });
    if (!isFixedPoint)
      return std::nullopt;

    ValueRange results =
        body.finish(initial, llvm::to_vector(llvm::concat<Value>(carried, stacked)));
    auto nextCarried = results.begin(), nextStack = results.begin() + ptrdiff_t(carried.size());
    Outputs outputs;
    for (const Slot &slot : slots) {
      OnnxValue &output = outputs.emplace_back(slot.initial);
      if (outputs.size() > carriedCount)
        output = OnnxValue(slot.isCarried ? *nextCarried++ : *nextStack++);
      else if (output.tensor)
        output.tensor = *nextCarried++;
    }
    return outputs;
  }

private:
  /// Whether the value that the body yields (`after`) has the type that was assumed for its
  /// argument (`before`). If not, widens `slot` for the next attempt.
  bool fitsOrWiden(Slot &slot, const LoopBody &body, const OnnxValue &before,
                   const OnnxValue &after) {
    if (before.kind == OnnxValue::List && after.kind == OnnxValue::Stack) {
      Shape shape = getShape(after.tensor);
      for (auto [axis, size] : llvm::enumerate(shape))
        if (axis == 0 || body.isLocal(size)) {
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

  /// Gives `next` the same formulas as `argument` on the axes that do not vary. The sizes are known
  /// to be equal, but `df.while` needs the types to be identical.
  Value rebindLikeArgument(Value next, Value argument, const std::set<size_t> &varying) {
    Shape shape = getShape(argument);
    for (size_t axis : varying)
      shape[axis] = getShape(next)[axis];
    return graph.rebind(next, shape);
  }

  Node &node;
  GraphBuilder &graph;
  size_t carriedCount;
  SmallVector<Slot> slots;
};

} // namespace

Outputs buildLoop(Node &node, ArrayRef<OnnxValue> initial, size_t stackCount,
                  IterationBuilder buildIteration) {
  LoopBuilder loop(node, initial, stackCount);
  // A discarded attempt gives its random sites back, so that masks do not depend on the number of
  // attempts.
  for (int32_t firstSite = node.state.nextRandomSite;; node.state.nextRandomSite = firstSite)
    if (std::optional<Outputs> outputs = loop.tryBuilding(buildIteration))
      return *outputs;
}

} // namespace dropforge
