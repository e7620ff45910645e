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
// the phases, interleaved. If the phases have equally many taps, they can instead be the output
// channels of one convolution. No phase is padded with zero taps, which would spread an infinity.

#include "dropforge/IR/Target.h"
#include "passes/Simplify/Decompositions/Decompositions.h"

namespace dropforge {
namespace {

class PhaseBuilder {
public:
  PhaseBuilder(ConvTransposeOp op, GraphBuilder &graph)
      : op(op), graph(graph), window(op.getWindow()), rank(int64_t(window.getRank())),
        filter(swapChannels()), phaseShape(getShape(op)), skipped(rank + 2),
        mergesPhases(gainsFromMerging()) {
    for (int64_t axis : llvm::seq(rank)) {
      // The padding decides which taps a phase uses, and that must be known at compile time. So
      // with symbolic padding, the phases are those of no padding, and the excess is sliced off.
      // Merged phases do the same, so that all read the same pixels.
      if (mergesPhases || !window.getLow()[axis].isStatic())
        skipped[axis + 1] = window.getLow()[axis];
      phaseShape[axis + 1] =
          ceilDiv(phaseShape[axis + 1] + skipped[axis + 1], window.getStride()[axis]);
    }
  }

  Value build() {
    Value all = llvm::product_of(window.getStride()) == 1
                    ? buildPhase(SmallVector<int64_t>(rank, 0))
                    : interleave(mergesPhases ? buildMerged() : buildEach());
    return graph.slice(all, skipped, SmallVector<int64_t>(rank + 2, 1), getShape(op));
  }

private:
  /// Compares the multiplications, with those of idle lanes. A small image loses most from the row
  /// and the column that merged phases compute in excess.
  bool gainsFromMerging() {
    int64_t phases = llvm::product_of(window.getStride());
    std::optional<int64_t> channels = getShape(op).back().getStatic();
    if (op.getGroups() != 1 || phases == 1 || llvm::product_of(window.getDilation()) != 1 ||
        !channels || !llvm::all_of(window.getLow(), isKnownNonNegative))
      return false;
    double excess = 1;
    for (int64_t axis : llvm::seq(rank)) {
      int64_t stride = window.getStride()[axis];
      if (window.getSize()[axis] % stride != 0)
        return false;
      Dim size = getShape(op)[axis + 1], merged = ceilDiv(size + window.getLow()[axis], stride);
      if (merged.isStatic() && size != 0)
        excess *=
            double(merged.getConstantTerm()) / double(ceilDiv(size, stride).getConstantTerm());
    }
    // A register tile of one vector is bound by its loads.
    int64_t lanes = getTarget(op).getLanes(getElementType(op));
    auto cost = [&](int64_t columns) { return double(llvm::divideCeil(columns, lanes)) + 0.5; };
    constexpr double worthOfOneKernel = 1.1;
    return excess * cost(phases * *channels) <= worthOfOneKernel * double(phases) * cost(*channels);
  }

  /// All phases from one convolution.
  Value buildMerged() {
    Shape input = getShape(op.getInput()), split, low, high;
    SmallVector<int64_t> sizes, ones(rank, 1), permutation;
    for (int64_t axis : llvm::seq(rank)) {
      int64_t stride = window.getStride()[axis], size = window.getSize()[axis];
      int64_t taps = sizes.emplace_back(size / stride);
      split.append({taps, stride});
      low.push_back(taps - 1);
      high.push_back(max(phaseShape[axis + 1] - input[axis + 1], 0));
      permutation.push_back(2 * axis);
    }
    split.append({input.back(), phaseShape.back()});
    permutation.push_back(2 * rank);
    Value weights = graph.reshape(filter, split);
    for (int64_t axis : llvm::seq(rank)) {
      weights = graph.flip(weights, 2 * axis);
      permutation.push_back(2 * axis + 1);
    }
    permutation.push_back(2 * rank + 1);
    Value result = graph.conv(op.getInput(),
                              graph.flattenFrom(graph.transpose(weights, permutation), rank + 1),
                              WindowAttr::get(op.getContext(), sizes, ones, ones, low, high), 1);
    Shape kept = phaseShape;
    kept.back() = getShape(result).back();
    return graph.slice(result, Shape(rank + 2), SmallVector<int64_t>(rank + 2, 1), kept);
  }

  /// All phases, from a convolution each.
  Value buildEach() {
    Shape strides(window.getStride());
    SmallVector<Value> phases;
    for (int64_t number : llvm::seq(product(strides).getConstantTerm()))
      phases.push_back(
          graph.unsqueeze(buildPhase(*getStatic(delinearize(number, strides))), rank + 1));
    return graph.concat(phases, rank + 1);
  }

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

  /// Sees the phases as `[batch, positions..., strides..., channels]`, moves each stride's axis
  /// behind its spatial axis, and merges each such pair.
  Value interleave(Value phases) {
    Shape spread = phaseShape, merged = phaseShape;
    spread.insert(spread.end() - 1, window.getStride().begin(), window.getStride().end());
    SmallVector<int64_t> permutation = {0};
    for (int64_t axis : llvm::seq<int64_t>(1, rank + 1)) {
      permutation.append({axis, rank + axis});
      merged[axis] = merged[axis] * window.getStride()[axis - 1];
    }
    permutation.push_back(2 * rank + 1);
    return graph.reshape(graph.transpose(graph.reshape(phases, spread), permutation), merged);
  }

  ConvTransposeOp op;
  GraphBuilder &graph;
  WindowAttr window;
  int64_t rank; ///< The number of spatial axes.
  Value filter;
  Shape phaseShape; ///< The shape of each phase's result.
  Shape skipped;    ///< The leading positions of the interleaved phases that are not in the result.
  bool mergesPhases;
};

} // namespace

Value decompose(ConvTransposeOp op, GraphBuilder &graph) { return PhaseBuilder(op, graph).build(); }

} // namespace dropforge
