// Resize and Upsample: one axis at a time, as weighted sums of gathers.

#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

/// One axis, and its scale as a fraction, so that a position that is whole comes out whole.
struct Axis {
  int64_t number;
  Dim from, to;
  Dim numerator, denominator;
};

/// The simplest fraction that rounds to `scale`. That is what its author wrote, such as 1/3.
std::pair<int64_t, int64_t> toFraction(double scale) {
  constexpr int64_t largestPlainDenominator = 1000, exactDenominator = 1 << 30;
  if (!(scale * exactDenominator >= 1 && scale < 1e6))
    refuse("a scale must be positive and under a million, but is {0}", formatNumber(scale));
  for (int64_t denominator = 1; denominator <= largestPlainDenominator; ++denominator)
    if (double numerator = std::round(scale * double(denominator));
        float(numerator / double(denominator)) == float(scale))
      return {int64_t(numerator), denominator};
  return {std::llround(scale * exactDenominator), exactDenominator};
}

SmallVector<Axis> readAxes(Node &node) {
  Shape shape = getShape(node.getInput(0));
  auto rank = int64_t(shape.size());
  auto numbers = node.has("axes") ? normalizeAxes(node.getInts("axes"), rank)
                                  : llvm::to_vector(llvm::seq(rank));
  auto requireOneEach = [&](size_t count, StringRef what) {
    if (count != numbers.size())
      refuse("there must be {0} {1}, but there are {2}", numbers.size(), what, count);
  };

  SmallVector<Axis> axes;
  if (node.hasInput(3)) {
    Shape sizes = node.getDimsInput(3);
    requireOneEach(sizes.size(), "sizes");
    for (auto [number, size] : llvm::zip(numbers, sizes)) {
      node.facts.requireLessOrEqual(0, size, "a size must not be negative");
      axes.push_back({number, shape[number], size, size, shape[number]});
    }
    return axes;
  }
  auto scales = node.has("scales") ? llvm::to_vector_of<double>(node.getFloats("scales"))
                                   : node.getConstantInput(node.getVersion() < 11 ? 1 : 2);
  requireOneEach(scales.size(), "scales");
  for (auto [number, scale] : llvm::zip(numbers, scales)) {
    auto [numerator, denominator] = toFraction(scale);
    axes.push_back({number, shape[number], floorDiv(shape[number] * numerator, denominator),
                    numerator, denominator});
  }
  return axes;
}

class AxisResizer {
public:
  AxisResizer(Node &node, Value input, Axis axis)
      : node(node), graph(node.graph), input(input), axis(std::move(axis)),
        f64(graph.builder.getF64Type()), positions(findPositions()) {}

  Value takeNearest() {
    // Before opset 11 the rounding was not specified. This is what ONNX Runtime does.
    std::string rounding = node.getVersion() >= 11 ? node.getString("nearest_mode")
                           : isKnownLess(axis.numerator, axis.denominator) ? "ceil"
                                                                           : "floor";
    if (rounding == "floor" || rounding == "round_prefer_ceil")
      return lookUp(
          graph.unary(UnaryKind::Floor, graph.add(positions, rounding == "floor" ? 0 : 0.5)));
    if (rounding == "ceil" || rounding == "round_prefer_floor")
      return lookUp(
          graph.unary(UnaryKind::Ceil, graph.add(positions, rounding == "ceil" ? 0 : -0.5)));
    refuse("'nearest_mode' {0} is not one that ONNX defines", quote(rounding));
  }

  Value interpolate(bool isCubic) {
    Value below = graph.unary(UnaryKind::Floor, positions), total;
    SmallVector<std::pair<Value, Value>> taps;
    for (int offset = isCubic ? -1 : 0; offset <= (isCubic ? 2 : 1); ++offset) {
      Value index = graph.add(below, offset);
      Value distance = graph.unary(UnaryKind::Abs, graph.sub(positions, index));
      Value weight = isCubic ? weighCubic(distance) : graph.complement(distance);
      if (node.getFlag("exclude_outside"))
        weight = graph.keepWhere(graph.compare(Predicate::Eq, index, clamp(index)), weight);
      total = total ? graph.add(total, weight) : weight;
      taps.emplace_back(index, weight);
    }
    Shape line(getRank(input), 1);
    line[axis.number] = axis.to;
    Value result;
    for (auto [index, weight] : taps) {
      Value factor =
          graph.reshape(graph.cast(graph.div(weight, total), getElementType(input)), line);
      Value term = graph.mul(lookUp(index), factor);
      result = result ? graph.add(result, term) : term;
    }
    return result;
  }

private:
  Value size(const Dim &value) { return graph.size(value, f64); }

  /// Where in the input each index of the result lies.
  Value findPositions() {
    std::string mode =
        node.getVersion() >= 11 ? node.getString("coordinate_transformation_mode") : "asymmetric";
    Value indices = graph.cast(graph.iota(axis.to, 0), f64);
    auto rescale = [&](Value x, const Dim &from, const Dim &to) {
      Value product = graph.mul(x, size(from));
      return graph.div(product, size(to));
    };
    if (mode == "align_corners")
      return rescale(indices, axis.from - 1, max(axis.to - 1, 1));
    if (mode == "asymmetric")
      return rescale(indices, axis.denominator, axis.numerator);
    Value centres = rescale(graph.add(indices, 0.5), axis.denominator, axis.numerator);
    if (mode == "tf_half_pixel_for_nn")
      return centres;
    centres = graph.add(centres, -0.5);
    if (mode == "half_pixel")
      return centres;
    if (mode == "pytorch_half_pixel")
      return graph.mul(centres, size(min(max(axis.to - 1, 0), 1)));
    if (mode == "half_pixel_symmetric") {
      Value unused = size(axis.from * axis.numerator - axis.to * axis.denominator);
      return graph.add(centres, graph.div(unused, size(2 * axis.numerator)));
    }
    refuse("the coordinate transformation {0} is not supported", quote(mode));
  }

  /// Keys' kernel.
  Value weighCubic(Value distance) {
    double a = node.getFloat("cubic_coeff_a");
    auto evaluate = [&](ArrayRef<double> coefficients) {
      Value sum = graph.splat(coefficients.front(), distance);
      for (double coefficient : coefficients.drop_front())
        sum = graph.add(graph.mul(sum, distance), coefficient);
      return sum;
    };
    Value near = evaluate({a + 2, -a - 3, 0, 1}), far = evaluate({a, -5 * a, 8 * a, -4 * a});
    return graph.select(graph.compare(Predicate::Le, distance, 1), near, far);
  }

  Value clamp(Value index) {
    Value raised = graph.unary(UnaryKind::Relu, index);
    return graph.binary(BinaryKind::Min, raised, size(axis.from - 1));
  }

  Value lookUp(Value index) {
    return graph.gather(input, graph.cast(clamp(index), graph.builder.getI64Type()), axis.number);
  }

  Node &node;
  GraphBuilder &graph;
  Value input;
  Axis axis;
  Type f64;
  Value positions;
};

Outputs convertResize(Node &node) {
  std::string mode = node.getString("mode");
  if (!llvm::is_contained({"nearest", "linear", "bilinear", "cubic"}, mode))
    refuse("'mode' must be nearest, linear or cubic, but is {0}", quote(mode));
  if (node.getFlag("antialias"))
    refuse("'antialias' is not supported");
  if (node.has("keep_aspect_ratio_policy") &&
      node.getString("keep_aspect_ratio_policy") != "stretch")
    refuse("a 'keep_aspect_ratio_policy' other than stretch is not supported");
  if (node.has("coordinate_transformation_mode") &&
      node.getString("coordinate_transformation_mode") == "tf_crop_and_resize")
    refuse("the coordinate transformation 'tf_crop_and_resize' is not supported");

  Value input = mode == "nearest" ? node.getInput(0) : node.getFloatInput(0);
  Type type = getElementType(input);
  Value result = node.graph.cast(input, widenHalf(type));
  for (const Axis &axis : readAxes(node)) {
    if (axis.numerator == axis.denominator)
      continue;
    node.facts.requireLessOrEqual(1, axis.from, "a resized axis must not be empty");
    AxisResizer resizer(node, result, axis);
    result = mode == "nearest" ? resizer.takeNearest() : resizer.interpolate(mode == "cubic");
  }
  return node.graph.cast(result, type);
}

} // namespace

void addResizeConverters(ConverterTable &table) {
  table.insert({
      {"Resize", convertResize},
      {"Upsample", convertResize},
  });
}

} // namespace dropforge
