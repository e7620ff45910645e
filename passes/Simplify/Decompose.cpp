#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/BatchNorm.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_DECOMPOSE
#include "dropforge/Passes/Passes.h.inc"

namespace {

void decompose(BatchNormTrainingOp op, RewriterBase &rewriter, GraphBuilder &graph) {
  Value x = op.getInput();
  auto [mean, variance] = graph.moments(x, llvm::to_vector(llvm::seq(getRank(x) - 1)));
  mean = graph.reshape(mean, getShape(op.getScale()));
  variance = graph.reshape(variance, getShape(op.getScale()));
  Value deviation =
      graph.unary(UnaryKind::Sqrt, graph.add(variance, op.getEpsilon().convertToDouble()));
  Value gain = graph.div(op.getScale(), deviation);
  rewriter.replaceOp(
      op, {graph.add(graph.mul(graph.sub(x, mean), gain), op.getBias()), mean, variance});
}

/// The positions of a transposed convolution's result that are equal modulo the stride all read
/// the same taps. So each such phase is a plain convolution, and the phases are then interleaved.
class Phases {
public:
  Phases(ConvTransposeOp op, GraphBuilder &graph)
      : op(op), graph(graph), window(op.getWindow()), rank(int64_t(window.getRank())),
        filter(swapChannels()), phaseShape(getShape(op)), skipped(rank + 2) {
    for (int64_t axis : llvm::seq(rank)) {
      // The phases must be known now, so symbolic padding is computed and then cut off.
      if (!window.getLow()[axis].isStatic())
        skipped[axis + 1] = window.getLow()[axis];
      phaseShape[axis + 1] =
          ceilDiv(phaseShape[axis + 1] + skipped[axis + 1], window.getStride()[axis]);
    }
  }

  Value build() {
    Shape strides(window.getStride());
    SmallVector<Value> phases;
    for (int64_t number : llvm::seq(product(strides).getConstantTerm()))
      phases.push_back(buildPhase(*getStatic(delinearize(number, strides))));
    return graph.slice(phases.size() == 1 ? phases[0] : interleave(phases), skipped,
                       SmallVector<int64_t>(rank + 2, 1), getShape(op));
  }

private:
  /// From `[taps..., channels/groups, outputs]` to `[taps..., outputs/groups, channels]`.
  Value swapChannels() {
    auto groups = int64_t(op.getGroups());
    Shape shape = getShape(op.getFilter());
    Dim outputs = shape.pop_back_val();
    shape.append({groups, floorDiv(outputs, groups)});
    auto permutation = llvm::to_vector(llvm::seq(rank + 3));
    std::swap(permutation[rank], permutation[rank + 2]);
    return graph.flattenFrom(graph.transpose(graph.reshape(op.getFilter(), shape), permutation),
                             rank + 1);
  }

  Value buildPhase(ArrayRef<int64_t> phase) {
    Shape input = getShape(op.getInput()), lastTaps(rank + 2), low, high, start(rank + 2);
    Shape tapCounts = getShape(filter);
    SmallVector<int64_t> tapSteps(rank + 2, 1), sizes, dilations, ones(rank + 2, 1);
    for (int64_t axis : llvm::seq(rank)) {
      int64_t stride = window.getStride()[axis], dilation = window.getDilation()[axis];
      int64_t position = phase[axis] + window.getLow()[axis].getStatic().value_or(0);
      auto taps = llvm::filter_to_vector(llvm::seq(window.getSize()[axis]), [&](int64_t tap) {
        return (position - tap * dilation) % stride == 0;
      });
      if (taps.empty())
        return graph.broadcast(graph.scalar(0, getElementType(op)), phaseShape);
      // Later taps read earlier pixels, so they are taken in reverse.
      lastTaps[axis] = taps.back();
      tapCounts[axis] = sizes.emplace_back(taps.size());
      tapSteps[axis] = -stride / std::gcd(stride, dilation);
      dilations.push_back(dilation / std::gcd(stride, dilation));
      int64_t firstRead = (position - taps.back() * dilation) / stride;
      Dim end = phaseShape[axis + 1] + (position - taps.front() * dilation) / stride;
      low.push_back(std::max<int64_t>(-firstRead, 0));
      high.push_back(max(end - input[axis + 1], 0));
      start[axis + 1] = std::max<int64_t>(firstRead, 0);
    }
    auto dense = WindowAttr::get(op.getContext(), sizes, ArrayRef(ones).take_front(rank), dilations,
                                 low, high);
    Value result = graph.conv(op.getInput(), graph.slice(filter, lastTaps, tapSteps, tapCounts),
                              dense, int64_t(op.getGroups()));
    return graph.slice(result, start, ones, phaseShape);
  }

  Value interleave(MutableArrayRef<Value> phases) {
    for (Value &phase : phases)
      phase = graph.unsqueeze(phase, rank + 1);
    Shape spread = phaseShape, merged = phaseShape;
    spread.insert(spread.end() - 1, window.getStride().begin(), window.getStride().end());
    SmallVector<int64_t> permutation = {0};
    for (int64_t axis : llvm::seq<int64_t>(1, rank + 1)) {
      permutation.append({axis, rank + axis});
      merged[axis] = merged[axis] * window.getStride()[axis - 1];
    }
    permutation.push_back(2 * rank + 1);
    Value all = graph.reshape(graph.concat(phases, rank + 1), spread);
    return graph.reshape(graph.transpose(all, permutation), merged);
  }

  ConvTransposeOp op;
  GraphBuilder &graph;
  WindowAttr window;
  int64_t rank;
  Value filter;
  Shape phaseShape, skipped;
};

struct Decompose : impl::DecomposeBase<Decompose> {
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op->getLoc());
      if (auto norm = dyn_cast<BatchNormTrainingOp>(op))
        decompose(norm, rewriter, graph);
      else if (auto transposed = dyn_cast<ConvTransposeOp>(op))
        rewriter.replaceOp(op, Phases(transposed, graph).build());
      else if (auto detach = dyn_cast<DetachOp>(op))
        rewriter.replaceOp(op, detach.getInput());
    });
  }
};

} // namespace
} // namespace dropforge
