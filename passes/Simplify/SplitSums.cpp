// Splits a long reduction into two kernels, so that the first has enough independent tasks.
//
// Each task of a kernel owns part of the result, and no two tasks add into the same element. That
// keeps results independent of the number of threads, but leaves a sum over a whole batch with few
// tasks. Partial sums over blocks give the first kernel a large result to divide.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Target.h"
#include "dropforge/Passes/Passes.h"
#include "passes/TryReplace.h"

namespace dropforge {

#define GEN_PASS_DEF_SPLITSUMS
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// A reduction of fewer elements than this takes less time than launching a second kernel.
constexpr int64_t minSplitElements = 1 << 15;
/// The first stage reduces blocks of at least this many elements, so that the second costs little.
constexpr int64_t minBlockLength = 48;

/// Builds `op` as two reductions, or returns null if it should stay one. A reduction that keeps an
/// outer axis stays, since its tasks can divide that axis.
Value split(ReduceOp op, GraphBuilder &graph) {
  Value input = op.getInput();
  Shape shape = getShape(input);
  auto axes = llvm::filter_to_vector(op.getAxes(), [&](int64_t axis) { return shape[axis] != 1; });
  if (axes.empty() || product(ArrayRef(shape).take_front(axes[0])) != 1 ||
      isKnownLess(product(shape), minSplitElements))
    return nullptr;
  auto reduceTwice = [&](Value blocks, ArrayRef<int64_t> inner, ArrayRef<int64_t> outer) {
    return graph.reshape(
        graph.reduce(op.getKind(), graph.reduce(op.getKind(), blocks, inner), outer), getShape(op));
  };
  // The blocks are the fewest innermost reduced axes that are long enough together.
  for (size_t count = 1; count < axes.size(); ++count)
    if (ArrayRef<int64_t> inner = ArrayRef(axes).take_back(count);
        !isKnownLess(product(permute(shape, inner)), minBlockLength))
      return reduceTwice(input, inner, ArrayRef(axes).drop_back(count));

  // Otherwise the outermost reduced axis is reshaped into two, whose sizes are the divisors of its
  // length that are closest to the square root.
  int64_t first = axes[0], length = shape[first].getStatic().value_or(0);
  for (auto parts = int64_t(std::sqrt(length)); parts > 1; --parts)
    if (length % parts == 0 && length / parts >= minBlockLength) {
      shape[first] = length / parts;
      shape.insert(shape.begin() + first, parts);
      return reduceTwice(graph.reshape(input, shape),
                         llvm::map_to_vector(axes, [](int64_t axis) { return axis + 1; }), first);
    }
  return nullptr;
}

/// Builds `op` as partial sums over shares of the pixels, and their total. There are as many shares
/// as it takes to reach the wanted number of tasks. Returns null if one share is enough.
Value split(FilterGradientOp op, GraphBuilder &graph) {
  constexpr int64_t elementsPerTask = 1 << 14, minPixelsPerShare = 1024;
  Shape shape = getShape(op);
  Dim pixels = product(ArrayRef(getShape(op.getGradient())).drop_back());
  Dim tasks = max(ceilDiv(product(shape), elementsPerTask), 1);
  Dim shares =
      max(min(floorDiv(Target::wantedTasks, tasks), floorDiv(pixels, minPixelsPerShare)), 1);
  if (shape[0] != 1 || shares == 1)
    return nullptr;
  shape[0] = shares;
  Value partial =
      graph.create<FilterGradientOp>(getTensorType(shape, getElementType(op)), op.getInput(),
                                     op.getGradient(), op.getWindow(), op.getGroups());
  return graph.reduce(ReduceKind::Sum, partial, 0);
}

struct SplitSums : impl::SplitSumsBase<SplitSums> {
  void runOnOperation() override {
    getOperation().walk([&](Operation *op) {
      if (!tryReplace<ReduceOp>(op, split, numReductions))
        tryReplace<FilterGradientOp>(op, split, numFilterGradients);
    });
  }
};

} // namespace
} // namespace dropforge
