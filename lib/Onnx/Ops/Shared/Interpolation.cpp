#include "lib/Onnx/Ops/Shared/Interpolation.h"

namespace dropforge {

Value getFilterWeight(GraphBuilder &graph, Value distance, std::optional<double> cubic) {
  if (!cubic)
    return graph.complement(distance);
  auto evaluate = [&](ArrayRef<double> coefficients) {
    Value sum = graph.splat(coefficients.front(), distance);
    for (double coefficient : coefficients.drop_front())
      sum = graph.add(graph.mul(sum, distance), coefficient);
    return sum;
  };
  double a = *cubic;
  Value near = evaluate({a + 2, -a - 3, 0, 1}), far = evaluate({a, -5 * a, 8 * a, -4 * a});
  return graph.select(graph.compare(Predicate::Le, distance, 1), near, far);
}

Taps findTaps(GraphBuilder &graph, Value positions, std::optional<double> cubic) {
  Value below = graph.unary(UnaryKind::Floor, positions);
  Taps taps;
  for (int offset = cubic ? -1 : 0; offset <= (cubic ? 2 : 1); ++offset) {
    Value index = graph.add(below, offset);
    // `abs` would give the same distance, but its gradient is 0 where a position is a whole number.
    Value distance = offset > 0 ? graph.sub(index, positions) : graph.sub(positions, index);
    taps.push_back({index, getFilterWeight(graph, distance, cubic)});
  }
  return taps;
}

Taps padWithZeros(GraphBuilder &graph, Taps taps, const Dim &size) {
  for (Tap &tap : taps)
    tap.isCounted = graph.isIndex(tap.index, size);
  return taps;
}

Value sampleImage(GraphBuilder &graph, Value image, Value examples, ArrayRef<Taps> axes,
                  BinaryKind combiner) {
  Shape shape = getShape(examples), sizes = getShape(image);
  auto spread = [&](Value value) { return graph.broadcast(value, shape); };
  Shape counts =
      llvm::map_to_vector<4>(axes, [](const Taps &taps) { return Dim(int64_t(taps.size())); });
  Value result;
  for (int64_t corner : llvm::seq(product(counts).getConstantTerm())) {
    SmallVector<Value> indices = {examples};
    Value weight = graph.filled(1, shape, getElementType(image));
    Value isCounted = graph.filled(1, shape, graph.builder.getI1Type());
    for (auto [axis, number] : llvm::enumerate(delinearize(corner, counts))) {
      const Tap &tap = axes[axis][number.getConstantTerm()];
      indices.push_back(spread(graph.clampIndex(graph.toIndices(tap.index), sizes[axis + 1])));
      weight = graph.mul(spread(graph.cast(tap.weight, getElementType(image))), weight);
      if (tap.isCounted)
        isCounted = graph.both(spread(tap.isCounted), isCounted);
    }
    auto last = int64_t(shape.size());
    Value term = graph.mul(graph.gather(image, indices, 0), graph.unsqueeze(weight, last));
    term = graph.keepWhere(graph.broadcast(graph.unsqueeze(isCounted, last), getShape(term)), term);
    result = result ? graph.binary(combiner, result, term) : term;
  }
  return result;
}

} // namespace dropforge
