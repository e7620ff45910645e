#include "lib/Onnx/Ops/Shared/RaggedAxes.h"

namespace dropforge {

SmallVector<int64_t> getStoredOrder(int64_t rank, ArrayRef<int64_t> ragged) {
  SmallVector<int64_t> order(ragged);
  llvm::copy_if(llvm::seq(rank), std::back_inserter(order),
                [&](int64_t axis) { return !llvm::is_contained(ragged, axis); });
  return order;
}

Value multiplySizes(GraphBuilder &graph, Value sizes, int64_t first, int64_t count) {
  Value product = graph.pick(sizes, 1, first);
  for (int64_t column : llvm::seq(first + 1, first + count))
    product = graph.mul(product, graph.pick(sizes, 1, column));
  return product;
}

RowOwners::RowOwners(GraphBuilder &graph, Value lengths, const Dim &total) {
  Value ends = graph.cumulate(ReduceKind::Sum, lengths, 0), rows = graph.iota(total, 0);
  // A row's item is the number of items that end at or before it. A scatter drops the ends that lie
  // past the last row.
  Value endsHere =
      graph.scatter(ScatterKind::Add, graph.splat(1, ends), graph.splat(0, rows), ends, 0);
  item = graph.cumulate(ReduceKind::Sum, endsHere, 0);
  start = graph.gather(graph.sub(ends, lengths), item, 0);
  offset = graph.sub(rows, start);
}

/// Reorders each item's rows from [outer, inner, size] to [outer, size, inner]. `size` is the
/// `column` of `sizes`, and `inner` stands for the columns after it.
static Value moveRowsIntoOrder(GraphBuilder &graph, Value rows, Value sizes, int64_t column) {
  int64_t columns = getShape(sizes)[1].getConstantTerm();
  RowOwners owners(graph, multiplySizes(graph, sizes, 0, columns), getShape(rows).front());
  auto multiply = [&](int64_t first, int64_t count) {
    return graph.gather(multiplySizes(graph, sizes, first, count), owners.item, 0);
  };
  Value size = multiply(column, 1), inner = multiply(column + 1, columns - column - 1);
  Value within = graph.remainder(owners.offset, graph.mul(size, inner));
  Value block = graph.add(owners.start, graph.sub(owners.offset, within));
  Value source =
      graph.add(graph.mul(graph.remainder(within, inner), size), graph.div(within, inner));
  return graph.gather(rows, graph.add(block, source), 0);
}

OnnxValue makeRagged(GraphBuilder &graph, OnnxValue stack, ArrayRef<int64_t> axes) {
  for (int64_t axis : axes) {
    if (llvm::is_contained(stack.raggedAxes, axis))
      continue;
    auto columns = int64_t(stack.raggedAxes.size());
    int64_t column = llvm::lower_bound(stack.raggedAxes, axis) - stack.raggedAxes.begin();
    Value rows = graph.moveAxis(stack.tensor, 1 + axis - column, 1);
    Shape shape = getShape(rows);
    SmallVector<Value> sizes = {
        graph.broadcast(graph.size(shape[1], graph.builder.getI64Type()), {stack.getLength(), 1})};
    if (column > 0)
      sizes.insert(sizes.begin(), graph.narrow(stack.sizes, 1, 0, column));
    if (column < columns)
      sizes.push_back(graph.narrow(stack.sizes, 1, column, columns - column));
    stack.sizes = graph.concat(sizes, 1);
    stack.raggedAxes.insert(stack.raggedAxes.begin() + column, axis);

    shape[1] = shape[0] * shape[1];
    stack.tensor = graph.reshape(rows, ArrayRef(shape).drop_front());
    if (column < columns && shape[1] != 0)
      stack.tensor = moveRowsIntoOrder(graph, stack.tensor, stack.sizes, column);
  }
  return stack;
}

} // namespace dropforge
