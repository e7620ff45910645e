// A transposed convolution, as several plain ones. This is known as the sub-pixel or polyphase
// decomposition.
//
// Input pixel i adds `x[i] * w[tap]` to output position `i*stride + tap*dilation - low`. The
// textbook method inserts zeros between the input pixels and convolves, so most of its
// multiplications are by zero. But the output positions that are equal modulo the stride, which
// form a *phase*, all use the same taps. With stride 2, three taps and no padding:
//
//   phase 0:  y[2j]     = x[j-1] * w[2] + x[j] * w[0]
//   phase 1:  y[2j + 1] = x[j] * w[1]
//
// So each phase is a convolution of stride 1 with a slice of the reversed filter, and the result is
// the phases, interleaved.

#include "passes/Simplify/Decompositions/Decompositions.h"

namespace dropforge {
namespace {

class PhaseBuilder {
public:
  PhaseBuilder(ConvTransposeOp op, GraphBuilder &graph)
      : op(op), graph(graph), window(op.getWindow()), rank(int64_t(window.getRank())),
        filter(swapChannels()), phaseShape(getShape(op)), skipped(rank + 2) {
    for (int64_t axis : llvm::seq(rank)) {
      // The padding decides which taps a phase uses, and that must be known at compile time. So
      // with symbolic padding, the phases are those of no padding, and the excess is sliced off.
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
  /// Exchanges the filter's input and output channels within each group, which turns
  /// `[taps..., channels/groups, outputs]` into `[taps..., outputs/groups, channels]`.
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

  /// Builds the outputs whose positions, modulo the strides, are `phase`.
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
      if (taps.empty()) // The stride is larger than the filter, and no pixel reaches this phase.
        return graph.broadcast(graph.scalar(0, getElementType(op)), phaseShape);
      // Later taps read earlier pixels, so they are taken in reverse.
      lastTaps[axis] = taps.back();
      tapCounts[axis] = sizes.emplace_back(taps.size());
      tapSteps[axis] = -stride / std::gcd(stride, dilation);
      dilations.push_back(dilation / std::gcd(stride, dilation));
      // The phase reads the input pixels [firstRead, end). Those outside the input are padding.
      int64_t firstRead = (position - taps.back() * dilation) / stride;
      Dim end = phaseShape[axis + 1] + (position - taps.front() * dilation) / stride;
      low.push_back(std::max<int64_t>(-firstRead, 0));
      high.push_back(max(end - input[axis + 1], 0));
      start[axis + 1] = std::max<int64_t>(firstRead, 0);
    }
    auto unitStride = WindowAttr::get(op.getContext(), sizes, ArrayRef(ones).take_front(rank),
                                      dilations, low, high);
    Value result = graph.conv(op.getInput(), graph.slice(filter, lastTaps, tapSteps, tapCounts),
                              unitStride, int64_t(op.getGroups()));
    return graph.slice(result, start, ones, phaseShape);
  }

  /// Stacks the phases as `[batch, positions..., strides..., channels]`, moves each stride's axis
  /// behind its spatial axis, and merges each such pair.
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
  int64_t rank; ///< The number of spatial axes.
  Value filter;
  Shape phaseShape; ///< The shape of each phase's result.
  Shape skipped;    ///< The leading positions of the interleaved phases that are not in the result.
};

} // namespace

Value decompose(ConvTransposeOp op, GraphBuilder &graph) { return PhaseBuilder(op, graph).build(); }

} // namespace dropforge
