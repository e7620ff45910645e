// The converter for Resize and Upsample. Interpolation is separable, so it resizes one axis at a
// time, each as a weighted sum of gathers.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/Interpolation.h"

#include <cmath>

namespace dropforge {
namespace {

/// An axis that is resized `from` one size `to` another. Its scale is kept as a fraction, so that a
/// source position that is a whole number is computed exactly, and rounds to the right pixel.
struct Axis {
  int64_t number;
  Dim from, to;
  Dim numerator, denominator;
  /// A scale that is known only at run time, or null. It takes the place of the numerator.
  Value factor = nullptr;
  /// The part of the axis that `tf_crop_and_resize` reads, as fractions of it. Null in other modes.
  Value cropStart = nullptr, cropEnd = nullptr;
};

/// Returns the simplest fraction that rounds to the float32 `scale`, which recovers what the
/// model's author meant, such as 1/3.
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

/// Returns one element of `vector`, as a constant if possible. It looks through concatenations,
/// since exporters join the constant scales of the batch and the channels to computed ones.
Value pickElement(GraphBuilder &graph, Value vector, int64_t position) {
  if (auto concat = vector.getDefiningOp<ConcatOp>())
    for (Value part : concat.getInputs()) {
      int64_t size = getShape(part)[0].getStatic().value_or(-1);
      if (position < size)
        return pickElement(graph, part, position);
      if (size < 0)
        refuse("the scales must have a static length");
      position -= size;
    }
  if (std::optional<HostTensor> constant = matchConstant(vector))
    return graph.constant(constant->narrow(0, position, 1).reshape({}));
  return graph.pick(vector, 0, position);
}

/// Sets each axis's output size and scale from the `sizes` input.
void applySizes(Node &node, MutableArrayRef<Axis> axes) {
  Shape sizes = node.getSizesInput(3);
  if (sizes.size() != axes.size())
    refuse("there must be {0} sizes, but there are {1}", axes.size(), sizes.size());
  for (auto [axis, size] : llvm::zip(axes, sizes)) {
    axis.to = axis.numerator = size;
    axis.denominator = axis.from;
  }
  std::string policy =
      node.hasAttribute("keep_aspect_ratio_policy")
          ? node.getChoice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})
          : "stretch";
  if (policy == "stretch" || axes.empty())
    return;
  // To keep the aspect ratio, all axes take the smallest or the largest of their scales. The
  // fractions are compared over a common denominator.
  Dim numerator = axes[0].to, denominator = axes[0].from;
  for (const Axis &axis : axes.drop_front()) {
    Dim own = axis.to * denominator, others = numerator * axis.from;
    numerator = policy == "not_larger" ? min(own, others) : max(own, others);
    denominator = denominator * axis.from;
  }
  for (Axis &axis : axes)
    axis = {axis.number, axis.from,
            floorDiv(2 * axis.from * numerator + denominator, max(2 * denominator, 1)), numerator,
            denominator};
}

/// Sets each axis's scale and output size from the scales, which are attributes or an input.
void applyScales(Node &node, MutableArrayRef<Axis> axes) {
  GraphBuilder &graph = node.graph;
  SmallVector<Value> scales;
  auto addConstant = [&](double scale) {
    scales.push_back(graph.scalar(scale, graph.builder.getF32Type()));
  };
  if (node.hasAttribute("scales")) {
    llvm::for_each(node.getFloats("scales"), addConstant);
  } else if (node.hasAttribute("height_scale")) {
    llvm::for_each(
        std::array{1.0, 1.0, node.getFloat("height_scale"), node.getFloat("width_scale")},
        addConstant);
  } else {
    Value vector = node.requireShape(node.getFloatInput(node.getVersion() < 11 ? 1 : 2),
                                     Dim(int64_t(axes.size())), "each axis must have one scale");
    for (int64_t position : llvm::seq(int64_t(axes.size())))
      scales.push_back(pickElement(graph, vector, position));
  }
  if (scales.size() != axes.size())
    refuse("there must be {0} scales, but there are {1}", axes.size(), scales.size());
  for (auto [axis, scale] : llvm::zip(axes, scales)) {
    if (std::optional<double> constant = matchSplat(scale)) {
      std::tie(axis.numerator, axis.denominator) = toFraction(*constant);
      axis.to = floorDiv(axis.from * axis.numerator, axis.denominator);
    } else {
      Value size = graph.toIndices(graph.mul(graph.splatSize(axis.from, scale), scale));
      axis.to = node.bindSize(
          graph.create<CheckOp>(size, graph.compare(Predicate::Lt, graph.splat(0, scale), scale),
                                "a scale must be positive"));
      axis.factor = graph.cast(scale, graph.builder.getF64Type());
    }
  }
}

std::string getTransformation(Node &node) {
  return node.getVersion() >= 11 ? node.getString("coordinate_transformation_mode") : "asymmetric";
}

SmallVector<Axis> readAxes(Node &node) {
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(node.getInput(0));
  auto rank = int64_t(shape.size());
  SmallVector<Axis> axes;
  for (int64_t number : node.hasAttribute("axes") ? normalizeAxes(node.getInts("axes"), rank)
                                                  : llvm::to_vector(llvm::seq(rank)))
    axes.push_back({number, shape[number], shape[number], 1, 1});
  (node.hasInput(3) ? applySizes : applyScales)(node, axes);
  if (getTransformation(node) == "tf_crop_and_resize") {
    auto count = int64_t(axes.size());
    Value region = node.requireShape(node.getFloatInput(1), Dim(2 * count),
                                     "'roi' must have a start and an end for each axis");
    for (auto [position, axis] : llvm::enumerate(axes)) {
      axis.cropStart = pickElement(graph, region, int64_t(position));
      axis.cropEnd = pickElement(graph, region, count + int64_t(position));
    }
  }
  return axes;
}

/// Resizes one axis of `input`, by one of three methods. Positions are computed in float64.
class AxisResizer {
public:
  AxisResizer(Node &node, Value input, Axis axis, bool isCropped)
      : node(node), graph(node.graph), input(input), axis(std::move(axis)),
        f64(graph.builder.getF64Type()), positions(findPositions()),
        isUnscaled(isCropped ? nullptr : findUnscaled()) {}

  /// Nearest-neighbour resizing.
  Value takeNearest() {
    auto round = [&](UnaryKind kind, double offset) {
      return graph.unary(kind, graph.add(positions, offset));
    };
    // Before opset 11 the rounding is not specified. As in ONNX Runtime, positions round up when
    // the axis shrinks, and down otherwise.
    if (node.getVersion() < 11) {
      Value shrinks = graph.broadcast(
          graph.compare(Predicate::Lt, getNumerator(), size(axis.denominator)), axis.to);
      return lookUp(graph.select(shrinks, round(UnaryKind::Ceil, 0), round(UnaryKind::Floor, 0)));
    }
    std::string rounding = node.getChoice(
        "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    if (rounding == "floor" || rounding == "round_prefer_ceil")
      return lookUp(round(UnaryKind::Floor, rounding == "floor" ? 0 : 0.5));
    return lookUp(round(UnaryKind::Ceil, rounding == "ceil" ? 0 : -0.5));
  }

  /// Linear interpolation, or cubic with the coefficient `cubic`.
  Value interpolate(std::optional<double> cubic) {
    Taps taps = findTaps(graph, positions, cubic);
    Value total, result;
    for (Tap &tap : taps) {
      tap.weight = uniformIfUnscaled(excludeOutside(tap.index, tap.weight));
      total = total ? graph.add(total, tap.weight) : tap.weight;
    }
    for (const Tap &tap : taps) {
      Value term =
          graph.mul(lookUp(tap.index),
                    align(graph.cast(graph.div(tap.weight, total), getElementType(input))));
      result = result ? graph.add(result, term) : term;
    }
    return result;
  }

  /// Interpolation with a filter that is widened by as much as the axis shrinks. The number of taps
  /// then depends on the scale, so they lie along a new axis, which is summed over.
  Value interpolateAntialiased(std::optional<double> cubic) {
    int64_t support = cubic ? 2 : 1;
    Value scale = graph.min(graph.div(getNumerator(), size(axis.denominator)), size(1));
    Dim radius = axis.factor ? node.bindSize(graph.toIndices(
                                   graph.unary(UnaryKind::Ceil, graph.div(size(support), scale))))
                             : ceilDiv(support * axis.denominator, max(axis.numerator, 1));
    radius = max(radius, support);
    Value centres = graph.unsqueeze(positions, 1);
    Value index = graph.add(graph.cast(graph.iota({axis.to, 2 * radius}, 1), f64),
                            graph.sub(graph.unary(UnaryKind::Floor, centres), size(radius - 1)));
    Value distance = graph.mul(graph.unary(UnaryKind::Abs, graph.sub(index, centres)), scale);
    Value weight = uniformIfUnscaled(excludeOutside(
        index, graph.keepWhere(graph.compare(Predicate::Lt, distance, double(support)),
                               getFilterWeight(graph, distance, cubic))));
    weight = graph.cast(graph.div(weight, graph.reduce(ReduceKind::Sum, weight, 1)),
                        getElementType(input));
    Value terms = graph.mul(lookUp(index), align(weight));
    return graph.squeeze(graph.reduce(ReduceKind::Sum, terms, axis.number + 1), axis.number + 1);
  }

  /// Returns the mask of the result's indices whose source position lies inside the input.
  Value findInside() {
    return align(graph.compare(Predicate::Eq, positions, graph.clampIndex(positions, axis.from)));
  }

private:
  Value size(const Dim &value) { return graph.size(value, f64); }
  Value getNumerator() { return axis.factor ? axis.factor : size(axis.numerator); }

  /// Returns whether the scale is 1, or null if the scale is a constant. At a scale of 1 all taps
  /// read the index's own element, with equal weights. A neighbour with a weight of 0 would not do:
  /// 0 * NaN is NaN, which would cross from one example or channel to the next.
  Value findUnscaled() {
    if (!axis.factor && axis.numerator.isStatic() && axis.denominator.isStatic())
      return nullptr;
    return graph.compare(Predicate::Eq, getNumerator(), size(axis.denominator));
  }

  Value selectIfUnscaled(Value unscaled, Value otherwise) {
    return isUnscaled
               ? graph.select(graph.broadcast(isUnscaled, getShape(unscaled)), unscaled, otherwise)
               : otherwise;
  }
  Value uniformIfUnscaled(Value weight) { return selectIfUnscaled(graph.splat(1, weight), weight); }

  /// Returns the source position of each index of the result, by `coordinate_transformation_mode`.
  Value findPositions() {
    std::string mode = getTransformation(node);
    Value indices = graph.cast(graph.iota(axis.to, 0), f64);
    Value intervals = size(max(axis.to - 1, 1)), isLong = size(min(max(axis.to - 1, 0), 1));
    auto unscale = [&](Value x) {
      return graph.div(graph.mul(x, size(axis.denominator)), getNumerator());
    };
    if (mode == "align_corners")
      return graph.div(graph.mul(indices, size(axis.from - 1)), intervals);
    if (mode == "tf_crop_and_resize") {
      Value start = graph.cast(axis.cropStart, f64),
            length = graph.sub(graph.cast(axis.cropEnd, f64), start);
      // A result of length 1 samples the middle of the cropped part.
      Value steps = graph.add(indices, graph.mul(graph.complement(isLong), 0.5));
      return graph.add(
          graph.div(graph.mul(graph.mul(steps, length), size(axis.from - 1)), intervals),
          graph.mul(start, size(axis.from - 1)));
    }
    if (mode == "asymmetric")
      return unscale(indices);
    Value centres = unscale(graph.add(indices, 0.5));
    if (mode == "tf_half_pixel_for_nn")
      return centres;
    centres = graph.add(centres, -0.5);
    if (mode == "half_pixel")
      return centres;
    if (mode == "pytorch_half_pixel")
      return graph.mul(centres, isLong);
    if (mode == "half_pixel_symmetric")
      return graph.add(centres, graph.mul(graph.sub(size(axis.from), unscale(size(axis.to))), 0.5));
    refuse(DiagnosticCode::UnsupportedAttribute,
           "the coordinate transformation {0} is not one that ONNX defines", quote(mode));
  }

  Value excludeOutside(Value index, Value weight) {
    return node.getFlag("exclude_outside")
               ? graph.keepWhere(graph.isIndex(index, axis.from), weight)
               : weight;
  }

  /// Appends axes of size 1 to `values`, so that its first axis broadcasts along the resized axis.
  Value align(Value values) {
    Shape shape = getShape(values);
    shape.append(getRank(input) - axis.number - 1, 1);
    return graph.reshape(values, shape);
  }

  /// Gathers the input along the resized axis. An index outside it reads the nearest edge.
  Value lookUp(Value index) {
    index = selectIfUnscaled(graph.cast(graph.iota(getShape(index), 0), f64), index);
    return graph.gather(input, graph.toIndices(graph.clampIndex(index, axis.from)), axis.number);
  }

  Node &node;
  GraphBuilder &graph;
  Value input;
  Axis axis;
  Type f64;
  Value positions, isUnscaled;
};

Outputs convertResize(Node &node) {
  node.declareSettings(1);
  GraphBuilder &graph = node.graph;
  std::string mode = node.getChoice("mode", {"nearest", "linear", "bilinear", "cubic"});
  std::optional<double> cubic;
  if (mode == "cubic")
    cubic = node.getFloat("cubic_coeff_a");
  Type type = getElementType(node.getInput(0)), working = widenHalf(type);
  if (mode != "nearest" && !isFloat(type))
    working =
        getElementBytes(type) < 4 ? Type(graph.builder.getF32Type()) : graph.builder.getF64Type();
  Value result = graph.cast(node.getInput(0), working);
  SmallVector<Value> insides;
  for (const Axis &axis : readAxes(node)) {
    bool isCropped =
        axis.cropStart && (matchSplat(axis.cropStart) != 0 || matchSplat(axis.cropEnd) != 1);
    if (axis.numerator == axis.denominator && !axis.factor && !isCropped)
      continue;
    node.facts.requireLessOrEqual(min(axis.to, 1), axis.from, "a resized axis must not be empty");
    AxisResizer resizer(node, result, axis, isCropped);
    result = mode == "nearest"           ? resizer.takeNearest()
             : node.getFlag("antialias") ? resizer.interpolateAntialiased(cubic)
                                         : resizer.interpolate(cubic);
    if (isCropped)
      insides.push_back(resizer.findInside());
  }
  for (Value isInside : insides)
    result = graph.select(graph.broadcast(isInside, getShape(result)), result,
                          graph.splat(node.getFloat("extrapolation_value"), result));
  if (isFloat(working) && !isFloat(type))
    result = graph.unary(UnaryKind::Round, result);
  return graph.cast(result, type);
}

} // namespace

void registerResizeOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Resize", convertResize},
      {"Upsample", convertResize},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
