#include "lib/Onnx/Ops/Shared/StackedSequence.h"

#include "lib/Onnx/Ops/Shared/RaggedAxes.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace dropforge {
namespace {

/// Refuses an `item` that a stack of `rank` cannot hold. A sequence of static length has no such
/// rule, so a fix-it names the inputs that would make it one.
void requireRank(Node &node, Value item, int64_t rank) {
  if (getRank(item) == rank)
    return;
  std::string rule = formatv("the tensors of a sequence whose length or position depends on the "
                             "run must have one rank, but have {0} and {1}",
                             rank, getRank(item));
  llvm::SetVector<StringRef> names(llvm::from_range, node.state.unrollingInputs);
  for (const OnnxValue &input : node.getInputValues())
    if (input.kind == OnnxValue::Tensor && isInteger(input.tensor.getType()) &&
        getElementCount(input.tensor) == 1)
      names.insert_range(node.state.importer.findSources(input.tensor));
  if (names.empty())
    refuse("{0}", rule);
  refuse(DiagnosticCode::NeedsConstant, "{0}; use {1}", rule,
         FixIt(OptionId::constants, std::vector<std::string>(names.begin(), names.end())));
}

/// Returns `item` as the rows of a stack, and appends its `ragged` sizes to `sizes`.
Value toRows(GraphBuilder &graph, Value item, ArrayRef<int64_t> ragged, Shape &sizes) {
  item = graph.transpose(item, getStoredOrder(getRank(item), ragged));
  Shape stored = getShape(item);
  ArrayRef<Dim> own = ArrayRef(stored).take_front(ragged.size());
  llvm::append_range(sizes, own);
  Shape shape = {product(own)};
  shape.append(stored.begin() + ptrdiff_t(ragged.size()), stored.end());
  return graph.reshape(item, shape);
}

/// The reverse of `toRows`: splits the first axis of `rows` into the `leading` sizes, and puts the
/// axes, which are stored in `order`, back in their places.
Value fromRows(GraphBuilder &graph, Value rows, Shape leading, ArrayRef<int64_t> order) {
  Shape shape = getShape(rows);
  shape.front() = product(leading);
  leading.append(shape.begin() + 1, shape.end());
  return graph.transpose(graph.reshape(graph.rebind(rows, shape), leading),
                         mlir::invertPermutationVector(order));
}

/// The first row of the item at `position`, which may be the sequence's length.
Dim findStart(Node &node, const OnnxValue &stack, const Dim &position) {
  if (!stack.sizes || position == 0)
    return position;
  if (position == stack.getLength())
    return getShape(stack.tensor).front();
  GraphBuilder &graph = node.graph;
  Value before = graph.narrow(stack.sizes, 0, 0, position);
  return node.bindSize(graph.reduceAll(
      ReduceKind::Sum, multiplySizes(graph, before, 0, int64_t(stack.raggedAxes.size()))));
}

/// The ragged sizes of the item at `position`.
Shape readSizes(Node &node, const OnnxValue &stack, const Dim &position) {
  Shape sizes;
  if (Value row = stack.sizes ? node.graph.pick(stack.sizes, 0, position) : nullptr)
    for (int64_t column : llvm::seq(int64_t(stack.raggedAxes.size())))
      sizes.push_back(node.facts.bindElement(row, column, /*isSize=*/true));
  return sizes;
}

/// Requires all items to have one size in a `column` of the stack's sizes, and returns it.
Dim requireOneSize(Node &node, const OnnxValue &stack, int64_t column) {
  Value sizes = node.graph.pick(stack.sizes, 1, column);
  Dim largest = node.bindSize(node.graph.reduceAll(ReduceKind::Max, sizes));
  node.facts.requireEqual(
      node.bindSize(node.graph.reduceAll(ReduceKind::Sum, sizes)), largest * stack.getLength(),
      formatv("the sequence's tensors must have one size on axis {0}", stack.raggedAxes[column]));
  return largest;
}

Value eraseRows(GraphBuilder &graph, Value rows, const Dim &start, const Dim &count) {
  Dim left = getShape(rows).front() - count;
  if (start == 0 || start == left)
    return graph.narrow(rows, 0, start == 0 ? count : 0, left);
  Value kept = graph.iota(left, 0);
  Value isAfter = graph.compare(Predicate::Le, graph.splatSize(start, kept), kept);
  return graph.gather(rows, graph.add(kept, graph.keepWhere(isAfter, graph.splatSize(count, kept))),
                      0);
}

} // namespace

OnnxValue toStack(Node &node, const OnnxValue &value) {
  if (value.items.empty())
    return value;
  requireSameElementType(value.items);
  auto items = llvm::map_to_vector(value.items, [&](Value x) { return node.facts.resolve(x); });
  Shape first = getShape(items.front()), sizes;
  for (Value item : items)
    requireRank(node, item, getRank(items.front()));
  auto ragged = llvm::filter_to_vector(llvm::seq(getRank(items.front())), [&](int64_t axis) {
    return llvm::any_of(items, [&](Value item) { return getShape(item)[axis] != first[axis]; });
  });
  GraphBuilder &graph = node.graph;
  Value rows = graph.concat(
      llvm::map_to_vector(items, [&](Value item) { return toRows(graph, item, ragged, sizes); }),
      0);
  if (ragged.empty())
    return OnnxValue::stack(rows);
  Shape table = {int64_t(items.size()), int64_t(ragged.size())};
  return OnnxValue::stack(rows, graph.dims(sizes, table, graph.builder.getI64Type()), ragged);
}

OnnxValue makeEmptyStack(GraphBuilder &graph, const OnnxValue &stack,
                         function_ref<bool(const Dim &)> isUnknown) {
  OnnxValue empty = stack;
  for (Value *value : empty.getPlaces()) {
    Shape shape = getShape(*value);
    std::ranges::replace_if(shape, isUnknown, Dim(0));
    shape.front() = 0;
    *value = graph.filled(0, shape, getElementType(*value));
  }
  return empty;
}

Value getItem(Node &node, const OnnxValue &stack, const Dim &position) {
  Shape sizes = readSizes(node, stack, position);
  Value rows = node.graph.narrow(stack.tensor, 0, findStart(node, stack, position), product(sizes));
  return fromRows(node.graph, rows, sizes, getStoredOrder(stack.getItemRank(), stack.raggedAxes));
}

Value insertRows(GraphBuilder &graph, Value rows, Value inserted, const Dim &position) {
  Dim length = getShape(rows).front();
  SmallVector<Value> parts = {inserted};
  if (position != 0)
    parts.insert(parts.begin(), graph.narrow(rows, 0, 0, position));
  if (position != length)
    parts.push_back(graph.narrow(rows, 0, position, length - position));
  return graph.concat(parts, 0);
}

OnnxValue insertItem(Node &node, OnnxValue stack, Value item, const Dim &position) {
  GraphBuilder &graph = node.graph;
  requireSameElementType({stack.tensor, item});
  if (stack.getLength() == 0)
    return toStack(node, OnnxValue::list(item));
  requireRank(node, item, stack.getItemRank());
  SmallVector<int64_t> order = getStoredOrder(getRank(item), stack.raggedAxes), differing;
  Shape shared = getShape(stack.tensor), sizes;
  for (auto [axis, size] :
       llvm::zip(llvm::drop_begin(order, stack.raggedAxes.size()), llvm::drop_begin(shared)))
    if (size != getShape(item)[axis])
      differing.push_back(axis);
  stack = makeRagged(graph, stack, differing);

  Value rows = toRows(graph, item, stack.raggedAxes, sizes);
  stack.tensor = insertRows(graph, stack.tensor, rows, findStart(node, stack, position));
  if (stack.sizes)
    stack.sizes = insertRows(
        graph, stack.sizes,
        graph.dims(sizes, {1, int64_t(sizes.size())}, graph.builder.getI64Type()), position);
  return stack;
}

OnnxValue eraseItem(Node &node, const OnnxValue &stack, const Dim &position) {
  OnnxValue rest = stack;
  rest.tensor = eraseRows(node.graph, stack.tensor, findStart(node, stack, position),
                          product(readSizes(node, stack, position)));
  if (stack.sizes)
    rest.sizes = eraseRows(node.graph, stack.sizes, position, 1);
  return rest;
}

Value stackItems(Node &node, const OnnxValue &stack) {
  Shape leading = {stack.getLength()};
  for (int64_t column : llvm::seq(int64_t(stack.raggedAxes.size())))
    leading.push_back(requireOneSize(node, stack, column));
  SmallVector<int64_t> order = {0};
  for (int64_t axis : getStoredOrder(stack.getItemRank(), stack.raggedAxes))
    order.push_back(axis + 1);
  return fromRows(node.graph, stack.tensor, leading, order);
}

Value concatItems(Node &node, const OnnxValue &stack, int64_t axis) {
  GraphBuilder &graph = node.graph;
  const auto *found = llvm::find(stack.raggedAxes, axis);
  if (found == stack.raggedAxes.end()) {
    Value items = graph.moveAxis(stackItems(node, stack), 0, axis);
    Shape shape = getShape(items);
    shape[axis + 1] = shape[axis] * shape[axis + 1];
    shape.erase(shape.begin() + axis);
    return graph.reshape(items, shape);
  }
  if (stack.raggedAxes.size() == 1)
    return graph.moveAxis(stack.tensor, 0, axis);

  int64_t joined = found - stack.raggedAxes.begin();
  Value lengths = graph.pick(stack.sizes, 1, joined), rows = stack.tensor;
  Shape leading;
  for (int64_t column : llvm::seq(int64_t(stack.raggedAxes.size())))
    leading.push_back(column == joined ? node.bindSize(graph.reduceAll(ReduceKind::Sum, lengths))
                                       : requireOneSize(node, stack, column));
  if (joined > 0) {
    // Each item's rows are [outer, length, inner], and the result's are [outer, total, inner].
    Dim outer = product(ArrayRef(leading).take_front(joined)), total = leading[joined];
    Dim inner = product(ArrayRef(leading).drop_front(joined + 1));
    RowOwners owners(graph, lengths, total);
    Value first =
        graph.add(graph.mul(owners.start, graph.splatSize(outer, owners.start)), owners.offset);
    Value source = graph.add(
        graph.mul(graph.iota({outer, total}, 0), graph.gather(lengths, owners.item, 0)), first);
    Shape shape = {outer, total, inner};
    source = graph.broadcast(graph.unsqueeze(source, 2), shape);
    source = graph.add(graph.mul(source, graph.splatSize(inner, source)), graph.iota(shape, 2));
    rows = graph.gather(rows, graph.flattenFrom(source, 0), 0);
  }
  return fromRows(graph, rows, leading, getStoredOrder(stack.getItemRank(), stack.raggedAxes));
}

} // namespace dropforge
