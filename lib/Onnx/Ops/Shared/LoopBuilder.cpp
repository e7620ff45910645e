#include "lib/Onnx/Ops/Shared/LoopBuilder.h"

#include "dropforge/IR/Ops/Loops.h"
#include "lib/Onnx/Ops/Shared/RaggedAxes.h"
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
  /// For each of its tensors, the axes whose size changes between iterations.
  std::array<std::set<size_t>, 2> varying = {};
  /// Whether the body passes it on unchanged, as Paddle's exporter does with each weight. The body
  /// then reads the initial value, which is neither copied nor packed in each iteration.
  bool isInvariant = false;
};

class LoopBuilder {
public:
  LoopBuilder(Node &node, ArrayRef<OnnxValue> initial, size_t stackCount)
      : node(node), graph(node.graph), outside(graph.builder.saveInsertionPoint()),
        carriedCount(initial.size()) {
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
      OnnxValue &argument = current.emplace_back(slot.initial);
      if (slot.isInvariant)
        continue;
      for (auto [place, varying] : llvm::zip(argument.getPlaces(), slot.varying))
        *place = body.addArgument(initial.emplace_back(*place).getType(), varying);
    }

    bool isFixedPoint = true;
    SmallVector<Value> carried, stacked;
    body.fill([&] {
      Outputs next = buildIteration(body.iteration, ArrayRef(current).take_front(carriedCount));
      for (auto [position, slot, before, after] : llvm::enumerate(slots, current, next)) {
        if (slot.isInvariant)
          continue;
        // The first value is the condition, which `df.while` must carry.
        if (position > 0 && before.kind == OnnxValue::Tensor && after.kind == OnnxValue::Tensor &&
            getViewedValue(after.tensor) == before.tensor &&
            after.tensor.getType() == before.tensor.getType()) {
          slot.isInvariant = true;
          isFixedPoint = false;
          continue;
        }
        if (position >= carriedCount) {
          if (after.kind != OnnxValue::Tensor)
            refuse("a scan output must be a tensor, but is {0}", after.describe());
          slot.isCarried |=
              llvm::any_of(getShape(after.tensor), std::bind_front(&LoopBody::isLocal, &body));
          if (!slot.isCarried) {
            stacked.push_back(after.tensor);
            continue;
          }
          after =
              OnnxValue::stack(before.tensor ? insertScanOutput(node, before.tensor, after.tensor,
                                                                before.getLength())
                                             : graph.unsqueeze(after.tensor, 0));
        }
        after = toStack(node, after);
        isFixedPoint &= fitsOrWiden(slot, body, before, after);
        if (isFixedPoint)
          for (auto [value, argument, varying] :
               llvm::zip(after.getValues(), before.getValues(), slot.varying))
            carried.push_back(rebindLikeArgument(value, argument, varying));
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
      else if (!slot.isInvariant)
        for (Value *place : output.getPlaces())
          *place = *nextCarried++;
    }
    return outputs;
  }

private:
  /// Whether the value that the body yields (`after`) has the type that was assumed for its
  /// argument (`before`). If not, widens `slot` for the next attempt. A sequence that is less
  /// ragged than assumed is made to fit.
  bool fitsOrWiden(Slot &slot, const LoopBody &body, OnnxValue &before, OnnxValue &after) {
    auto isLocal = std::bind_front(&LoopBody::isLocal, &body);
    // An empty list has no element type or rank until the body shows what goes into it.
    if (before.kind == OnnxValue::List && after.kind == OnnxValue::Stack) {
      for (auto [value, varying] : llvm::zip(after.getValues(), slot.varying))
        for (auto [axis, size] : llvm::enumerate(getShape(value)))
          if (axis == 0 || isLocal(size))
            varying.insert(axis);
      slot.initial = buildOutside([&] { return makeEmptyStack(graph, after, isLocal); });
      return false;
    }
    if (before.kind == OnnxValue::Stack && after.kind == OnnxValue::List)
      after = makeEmptyStack(graph, before, [](const Dim &) { return false; });
    if (before.kind != after.kind)
      refuse("a carried value must keep its kind, but {0} becomes {1}", before.describe(),
             after.describe());
    if (!before.tensor)
      return true;
    if (before.getItemRank() != after.getItemRank() ||
        getElementType(before.tensor) != getElementType(after.tensor))
      refuse("a carried value must keep its type and rank, but {0} becomes {1}",
             describeType(before), describeType(after));
    after = makeRagged(graph, after, before.raggedAxes);
    if (after.raggedAxes != before.raggedAxes) {
      slot.initial =
          buildOutside([&] { return makeRagged(graph, slot.initial, after.raggedAxes); });
      // The numbers of rows and of items are taken to vary, which saves an attempt.
      slot.varying.fill({0});
      return false;
    }
    bool fits = true;
    for (auto [argument, value, varying] :
         llvm::zip(before.getValues(), after.getValues(), slot.varying))
      for (auto [axis, size, next] : llvm::enumerate(getShape(argument), getShape(value)))
        if (node.facts.resolve(size) != node.facts.resolve(next))
          fits &= !varying.insert(axis).second;
    return fits;
  }

  OnnxValue buildOutside(function_ref<OnnxValue()> build) {
    OpBuilder::InsertionGuard guard(graph.builder);
    graph.builder.restoreInsertionPoint(outside);
    return build();
  }

  static std::string describeType(const OnnxValue &value) {
    return getElementName(value.tensor.getType()) + " " +
           (value.isSequence() ? "items of rank " + std::to_string(value.getItemRank())
                               : toString(getShape(value.tensor)));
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
  /// The place before the loop, where the initial values are built.
  OpBuilder::InsertPoint outside;
  size_t carriedCount;
  SmallVector<Slot> slots;
};

} // namespace

Value insertScanOutput(Node &node, Value stack, Value item, const Dim &position) {
  constexpr StringLiteral rule = "a scan output must have the same shape in every iteration";
  requireSameElementType({stack, item});
  Value row = node.graph.unsqueeze(item, 0);
  Shape shape = getShape(stack), rowShape = getShape(row);
  Dim length = shape.front();
  if (length == 0)
    return row;
  // A stack that is empty at run time accepts an item of any shape. Multiplying both sizes by its
  // length makes the shape check pass in that case.
  for (auto [size, own] : llvm::drop_begin(llvm::zip(shape, rowShape)))
    if (!size.isStatic() || !own.isStatic()) {
      node.facts.requireEqual(length * size, length * own, rule);
      size = own;
    }
  stack = node.graph.rebind(stack, shape);
  shape.front() = 1;
  return insertRows(node.graph, stack, node.requireShape(row, shape, rule), position);
}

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
