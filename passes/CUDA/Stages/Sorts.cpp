// The stages of a long sort: select the elements that are wanted, sort runs of them, and merge
// those.
//
// Each stage keeps equal elements in the order of their indices, so the whole is stable. Padding
// has the value that sorts last, and the last indices, so it is never chosen over an element.

#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Sort.h"
#include "dropforge/IR/Ops/Stages.h"
#include "passes/CUDA/Stages/Stages.h"

namespace dropforge {
namespace {

/// Counting ranks in a row this short costs less than selecting from it first.
constexpr int64_t shortRow = 128;
/// The runs that are sorted by counting, before they are merged.
constexpr int64_t longestRun = 1024;

Dim getLength(Value rows) { return getShape(rows).back(); }

class Sorter {
public:
  Sorter(GraphBuilder &graph, bool isDescending) : graph(graph), isDescending(isDescending) {}

  /// Like a `df.sort`, for rows of any length.
  Value sort(Value rows, const Dim &count) {
    if (count == getLength(rows))
      return sortAll(rows);
    Value chosen = select(rows, count);
    return count == 1 ? chosen : take(chosen, sortAll(take(rows, chosen)));
  }

private:
  Value sortAll(Value rows) {
    Dim length = getLength(rows);
    if (isKnownLessOrEqual(length, longestRun))
      return graph.sort(rows, length, isDescending);
    Dim run = max(min(length, longestRun), 1);
    Value runs = split(rows, run), inRun = graph.sort(runs, run, isDescending);
    Value order =
        graph.create<MergeRunsOp>(getIndicesType(rows, length), take(runs, inRun), isDescending);
    return take(toIndicesInRow(inRun, run), order);
  }

  /// The first `count` of a row are among the first `count` of its chunks.
  Value select(Value rows, const Dim &count) {
    constexpr int64_t shortestChunk = 16 * Gpu::blockThreads, reduction = 8;
    auto selectAtOnce = [&](Value from) {
      return graph.create<TopIndicesOp>(getIndicesType(from, count), from, isDescending);
    };
    Dim length = getLength(rows), wanted = max(reduction * count, shortestChunk);
    if (isKnownLessOrEqual(length, 2 * wanted) ||
        isKnownLessOrEqual(enoughRows, product(ArrayRef(getShape(rows)).drop_back())))
      return selectAtOnce(rows);
    Dim chunk = max(min(length, wanted), 1);
    Value candidates = toIndicesInRow(selectAtOnce(split(rows, chunk)), chunk);
    Value values =
        keepElements(take(rows, graph.clampIndex(candidates, length)), candidates, length);
    return take(candidates, selectAtOnce(values));
  }

  /// Splits each row into chunks, and pads the last.
  Value split(Value rows, const Dim &chunk) {
    Value chunks = splitIntoChunks(graph, rows, getRank(rows) - 1, chunk);
    if (mod(getLength(rows), chunk) == 0)
      return chunks;
    Value flat = graph.flattenFrom(chunks, getRank(rows) - 1);
    return graph.reshape(
        keepElements(flat, graph.iota(getShape(flat), getRank(flat) - 1), getLength(rows)),
        getShape(chunks));
  }

  /// `values` where their `indices` are below `length`, and padding elsewhere.
  Value keepElements(Value values, Value indices, const Dim &length) {
    Value isElement = graph.compare(Predicate::Lt, indices, graph.splatSize(length, indices));
    // As an integer, an infinity saturates.
    double last = isDescending ? -HUGE_VAL : isFloat(values.getType()) ? NAN : HUGE_VAL;
    return graph.select(isElement, values, graph.splat(last, values));
  }

  /// Turns indices into each chunk into those of the row, and joins the chunks.
  Value toIndicesInRow(Value inChunk, const Dim &chunk) {
    int64_t axis = getRank(inChunk) - 2;
    Value start = graph.mul(graph.iota(getShape(inChunk), axis), graph.splatSize(chunk, inChunk));
    return graph.flattenFrom(graph.add(inChunk, start), axis);
  }

  /// The elements of each row at its `indices`.
  Value take(Value rows, Value indices) {
    Value taken = graph.gatherAlong(rows, indices, getRank(rows) - 1);
    if (auto gather = taken.getDefiningOp<GatherOp>())
      gather.setInBounds(true);
    return taken;
  }

  Type getIndicesType(Value rows, const Dim &count) {
    Shape shape = getShape(rows);
    shape.back() = count;
    return getTensorType(shape, graph.builder.getI64Type());
  }

  GraphBuilder &graph;
  bool isDescending;
};

} // namespace

Value splitIntoStages(GraphBuilder &graph, SortOp op) {
  Dim length = getLength(op.getInput()), count = getLength(op);
  if (getElementCount(op) == 0 ||
      isKnownLessOrEqual(length, count == length ? longestRun : shortRow))
    return nullptr;
  return Sorter(graph, op.getDescending()).sort(op.getInput(), count);
}

} // namespace dropforge
