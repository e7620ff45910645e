// Rewrites a gather whose constant indices have a simple pattern as movements, whose kernel loads
// no indices and reads whole vectors.
//
//   0 0 1 1 2 2     a nearest-neighbour resize   a broadcast
//   1 0 1 2 3 2     a reflecting pad             three slices, concatenated

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/HostTensor.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/Passes/Passes.h"
#include "passes/TryReplace.h"

namespace dropforge {

#define GEN_PASS_DEF_SIMPLIFYGATHERS
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Returns null unless the `indices` take each position equally often, and in order.
Value buildRepeats(GatherOp op, ArrayRef<int64_t> indices, int64_t size, GraphBuilder &graph) {
  int64_t repeats = std::ssize(indices) / size, axis = int64_t(op.getAxis());
  auto isRepeated = [&](int64_t position) { return indices[position] == position / repeats; };
  if (repeats * size != std::ssize(indices) ||
      !llvm::all_of(llvm::seq<int64_t>(std::ssize(indices)), isRepeated))
    return nullptr;
  Shape shape = getShape(op.getInput());
  shape.insert(shape.begin() + axis + 1, repeats);
  return graph.reshape(graph.broadcast(graph.unsqueeze(op.getInput(), axis + 1), shape),
                       getShape(op));
}

/// Returns null unless the `indices` into the last axis are a few runs with steps of -1, 0 or 1.
Value buildRuns(GatherOp op, ArrayRef<int64_t> indices, GraphBuilder &graph) {
  constexpr size_t mostRuns = 3;
  SmallVector<ArrayRef<int64_t>> runs;
  while (!indices.empty() && runs.size() < mostRuns) {
    size_t length = 1;
    while (length < indices.size() && std::abs(indices[1] - indices[0]) <= 1 &&
           indices[length] - indices[length - 1] == indices[1] - indices[0])
      ++length;
    runs.push_back(indices.take_front(length));
    indices = indices.drop_front(length);
  }
  auto axis = int64_t(op.getAxis());
  if (!indices.empty())
    return nullptr;
  auto buildRun = [&](ArrayRef<int64_t> run) {
    Value part = graph.narrow(op.getInput(), axis, std::min(run.front(), run.back()),
                              std::abs(run.back() - run.front()) + 1);
    Shape shape = getShape(op);
    shape.back() = std::ssize(run);
    return graph.broadcast(run.back() < run.front() ? graph.flip(part, axis) : part, shape);
  };
  return graph.concat(llvm::map_to_vector(runs, buildRun), axis);
}

Value buildMovements(GatherOp op, GraphBuilder &graph) {
  Value table = op.getIndices().front();
  std::optional<int64_t> size = getShape(op.getInput())[op.getAxis()].getStatic();
  std::optional<HostTensor> constant = matchConstant(table);
  if (op.getIndices().size() != 1 || getRank(table) != 1 || !size || !constant)
    return nullptr;
  SmallVector<int64_t> indices = constant->toIntegers();
  if (indices.size() < 2 ||
      llvm::any_of(indices, [&](int64_t index) { return index < 0 || index >= *size; }))
    return nullptr;
  if (Value repeated = buildRepeats(op, indices, *size, graph))
    return repeated;
  // Along any other axis, a vector already has one index for all its lanes.
  return int64_t(op.getAxis()) + 1 == getRank(op) ? buildRuns(op, indices, graph) : nullptr;
}

struct SimplifyGathers : impl::SimplifyGathersBase<SimplifyGathers> {
  void runOnOperation() override {
    getOperation().walk([&](Operation *op) { tryReplace(op, buildMovements, numGathers); });
  }
};

} // namespace
} // namespace dropforge
