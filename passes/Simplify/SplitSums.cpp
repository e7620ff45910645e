#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Target.h"
#include "dropforge/Passes/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {

#define GEN_PASS_DEF_SPLITSUMS
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Fewer elements than this are reduced faster than a second kernel starts.
constexpr int64_t smallReduction = 1 << 15;
/// A first stage shrinks its input at least this much, so the second costs little.
constexpr int64_t shortestBlock = 48;

Value split(ReduceOp op, GraphBuilder &graph) {
  Value input = op.getInput();
  Shape shape = getShape(input);
  auto axes = llvm::filter_to_vector(op.getAxes(), [&](int64_t axis) { return shape[axis] != 1; });
  if (axes.empty() || product(ArrayRef(shape).take_front(axes[0])) != 1 ||
      isKnownLess(product(shape), smallReduction))
    return nullptr;
  auto reduceTwice = [&](Value blocks, ArrayRef<int64_t> inner, ArrayRef<int64_t> outer) {
    return graph.reshape(
        graph.reduce(op.getKind(), graph.reduce(op.getKind(), blocks, inner), outer), getShape(op));
  };
  for (size_t count = 1; count < axes.size(); ++count)
    if (ArrayRef<int64_t> inner = ArrayRef(axes).take_back(count);
        !isKnownLess(product(permute(shape, inner)), shortestBlock))
      return reduceTwice(input, inner, ArrayRef(axes).drop_back(count));

  // No axes make a block, so the first is cut in two, as evenly as its length allows.
  int64_t first = axes[0], length = shape[first].getStatic().value_or(0);
  for (auto parts = int64_t(std::sqrt(length)); parts > 1; --parts)
    if (length % parts == 0 && length / parts >= shortestBlock) {
      shape[first] = length / parts;
      shape.insert(shape.begin() + first, parts);
      return reduceTwice(graph.reshape(input, shape),
                         llvm::map_to_vector(axes, [](int64_t axis) { return axis + 1; }), first);
    }
  return nullptr;
}

Value split(FilterGradientOp op, GraphBuilder &graph) {
  constexpr int64_t elementsPerTask = 1 << 14, fewestPixelsInShare = 1024;
  Shape shape = getShape(op);
  Dim pixels = product(ArrayRef(getShape(op.getGradient())).drop_back());
  Dim tasks = max(ceilDiv(product(shape), elementsPerTask), 1);
  Dim shares =
      max(min(floorDiv(Target::wantedTasks, tasks), floorDiv(pixels, fewestPixelsInShare)), 1);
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
    getOperation().walk([](Operation *op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op->getLoc());
      if (Value sum =
              TypeSwitch<Operation *, Value>(op)
                  .Case<ReduceOp, FilterGradientOp>([&](auto known) { return split(known, graph); })
                  .Default(Value()))
        rewriter.replaceOp(op, sum);
    });
  }
};

} // namespace
} // namespace dropforge
