// Ops that make tensors from shapes, or give them new ones.

#include "lib/Onnx/Node.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"

#include <cmath>

namespace dropforge {
namespace {

Outputs convertConstant(Node &node) {
  GraphBuilder &graph = node.graph;
  Type i64 = graph.builder.getI64Type(), f32 = graph.builder.getF32Type();
  if (node.has("value_int"))
    return graph.dims({node.getInt("value_int")}, {}, i64);
  if (node.has("value_float"))
    return graph.scalar(node.getFloat("value_float"), f32);
  if (node.has("value_ints")) {
    SmallVector<int64_t> values = node.getInts("value_ints");
    return graph.constant(HostTensor::ofIntegers(i64, int64_t(values.size()), values));
  }
  if (node.has("value_floats")) {
    auto values = std::make_shared<SmallVector<float>>(node.getFloats("value_floats"));
    const char *bytes = reinterpret_cast<const char *>(values->data());
    return graph.constant(HostTensor(f32, int64_t(values->size()), bytes, values));
  }
  if (!node.has("value"))
    refuse(DiagnosticCode::UnsupportedFeature, "only dense, numeric constants are supported");
  return graph.constant(node.getTensor("value"));
}

Outputs convertConstantOfShape(Node &node) {
  GraphBuilder &graph = node.graph;
  Value fill = node.has("value") ? graph.constant(node.getTensor("value"))
                                 : graph.scalar(0, graph.builder.getF32Type());
  return graph.broadcast(node.asScalar(fill, "the value"), node.getSizesInput(0));
}

Outputs convertShape(Node &node) {
  Shape shape = getShape(node.getInput(0));
  auto rank = int64_t(shape.size());
  auto getBound = [&](StringRef name, int64_t absent) {
    int64_t bound = node.has(name) ? node.getInt(name) : absent;
    return std::clamp<int64_t>(bound < 0 ? bound + rank : bound, 0, rank);
  };
  int64_t start = getBound("start", 0), count = std::max(start, getBound("end", rank)) - start;
  return node.graph.dims(ArrayRef(shape).slice(start, count), {count},
                         node.graph.builder.getI64Type());
}

Outputs convertSize(Node &node) {
  return node.graph.dims(getElementCount(node.getInput(0)), {}, node.graph.builder.getI64Type());
}

/// For a step that only the run can tell. One of 0 gives nothing.
Dim countRangeInRun(Node &node, Value start, Value limit, Value delta) {
  GraphBuilder &graph = node.graph;
  Value distance = graph.sub(limit, start);
  Value count = graph.unary(UnaryKind::Ceil, graph.div(distance, delta));
  count = graph.keepWhere(graph.compare(Predicate::Ne, delta, 0), count);
  return node.findSize(graph.create<CheckOp>(graph.toIndices(count),
                                             graph.compare(Predicate::Eq, count, count),
                                             "the range's length is not a number"));
}

Dim countRange(Node &node, ArrayRef<Value> scalars) {
  std::optional<double> start = matchSplat(scalars[0]), limit = matchSplat(scalars[1]),
                        delta = matchSplat(scalars[2]);
  if (delta == 0)
    refuse("the step must not be 0");
  if (isFloat(scalars[0].getType())) {
    if (!start || !limit || !delta)
      return countRangeInRun(node, scalars[0], scalars[1], scalars[2]);
    double count = (*limit - *start) / *delta;
    // The specification counts in the inputs' type.
    count = std::ceil(getElementType(scalars[0]).isF64() ? count : float(count));
    if (!(std::abs(count) < 1e15))
      refuse("a step of {0} gives too large a range", *delta);
    return std::max<int64_t>(int64_t(count), 0);
  }
  if (start && limit && std::abs(*limit - *start) >= 0x1p62)
    refuse("the distance from {0} to {1} is too large", formatNumber(*start), formatNumber(*limit));
  Dim distance = node.getDimInput(1) - node.getDimInput(0), step = node.getDimInput(2);
  if (step == INT64_MIN)
    refuse("a step of {0} is too large", step.str());
  node.facts.requireUnequal(step, 0, "the step must not be 0");
  Dim sign = node.facts.max(node.facts.min(step, 1), -1);
  return node.facts.requireSize(ceilDiv(node.facts.max(distance * sign, 0), step * sign),
                                "the range must have a length");
}

Outputs convertRange(Node &node) {
  node.declareSettings(0);
  GraphBuilder &graph = node.graph;
  requireSameElementType(node.getInputs());
  auto scalars = llvm::map_to_vector(
      node.getInputs(), [&](Value input) { return node.asScalar(input, "each input"); });
  Value steps = graph.cast(graph.iota(countRange(node, scalars), 0), getElementType(scalars[0]));
  Value offsets = graph.mul(steps, scalars[2]);
  return matchSplat(scalars[0]) == 0 ? offsets : graph.add(offsets, scalars[0]);
}

/// Resolves the sizes that only the run can tell, each of which may turn out to be 0 or -1.
void resolveDataDependentSizes(Node &node, ArrayRef<Dim> from, Shape &shape,
                               const std::string &rule) {
  ShapeFacts &facts = node.facts;
  bool mayInfer = !llvm::is_contained(shape, -1);
  Shape isInferred(shape.size());
  Dim count = 0;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    if (!hasDataDependentValue(size))
      continue;
    if (mayInfer) {
      isInferred[axis] = facts.requireSize(max(0 - size, 0), rule);
      count = count + isInferred[axis];
    }
    // A size of -1 is 1 for now.
    size = facts.requireSize(size + 2 * isInferred[axis], rule);
    if (!node.getFlag("allowzero") && axis < from.size())
      size = facts.requireSize(size + (1 - min(size, 1)) * from[axis], rule, /*mustName=*/true);
  }
  if (count == 0)
    return;
  facts.requireLessOrEqual(count, 1, rule + ", as only one size may be negative, and that -1");
  Shape known = shape;
  for (auto [axis, size] : llvm::enumerate(known))
    if (size == 0 && !node.getFlag("allowzero") && axis < from.size())
      size = from[axis];
  Dim rest = floorDiv(product(from), max(product(known), 1));
  for (auto [size, flag] : llvm::zip(shape, isInferred))
    if (flag != 0)
      size = facts.requireSize(size + flag * (rest - 1), rule, /*mustName=*/true);
}

Outputs convertReshape(Node &node) {
  Value input = node.getInput(0);
  Shape from = getShape(input), shape = node.getDims("shape", 1).value_or(Shape());
  std::string rule = "cannot reshape " + toString(from) + " to " + toString(shape);
  resolveDataDependentSizes(node, from, shape, rule);
  Dim *inferred = nullptr;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    if (size == -1 && !inferred) {
      inferred = &size;
      size = 1;
    } else if (size == 0 && !node.getFlag("allowzero")) {
      if (axis >= from.size())
        refuse("{0}: the input has no axis {1} to copy", rule, axis);
      size = from[axis];
    } else if (!size.isStatic() && !node.getFlag("allowzero") && axis < from.size()) {
      node.facts.requireLessOrEqual(min(from[axis], 1), size,
                                    rule + ", since a size of 0 would copy the input's");
    }
    node.facts.requireLessOrEqual(0, size, rule);
  }
  checkShape(shape, getElementType(input));
  if (inferred && product(shape) == 0)
    refuse("{0}: any size would fit in place of -1", rule);
  if (inferred)
    *inferred = floorDiv(product(from), product(shape));
  if (product(from) == product(shape))
    return node.graph.reshape(input, shape);
  node.facts.requireEqual(product(from), product(shape),
                          rule + ", as the numbers of elements differ");
  return node.graph.reshape(
      node.graph.rebind(node.graph.reshape(input, product(from)), product(shape)), shape);
}

Outputs convertFlatten(Node &node) {
  Shape shape = getShape(node.getInput(0));
  auto rank = int64_t(shape.size());
  int64_t axis = node.getInt("axis") == rank ? rank : node.getAxis(rank);
  return node.graph.reshape(node.getInput(0), {product(ArrayRef(shape).take_front(axis)),
                                               product(ArrayRef(shape).drop_front(axis))});
}

Outputs convertSqueeze(Node &node) {
  Value input = node.getInput(0);
  std::optional<SmallVector<int64_t>> axes = node.getStaticInts("axes", 1);
  if (axes)
    axes = normalizeAxes(*axes, getRank(input));
  Shape before = getShape(input), after;
  for (auto [axis, size] : llvm::enumerate(before)) {
    if (axes ? llvm::is_contained(*axes, int64_t(axis)) : size == 1) {
      size = 1;
      continue;
    }
    if (!axes)
      node.facts.requireUnequal(size, 1,
                                "without axes, a size of 1 would change the result's rank");
    after.push_back(size);
  }
  return node.graph.reshape(node.conform(input, before, "a squeezed axis must have size 1"), after);
}

Outputs convertUnsqueeze(Node &node) {
  Shape shape = getShape(node.getInput(0));
  SmallVector<int64_t> axes = node.getStaticInts("axes", 1).value_or(SmallVector<int64_t>());
  axes = normalizeAxes(axes, int64_t(shape.size() + axes.size()));
  llvm::sort(axes);
  for (int64_t axis : axes)
    shape.insert(shape.begin() + axis, 1);
  return node.graph.reshape(node.getInput(0), shape);
}

Outputs convertExpand(Node &node) {
  return node.expand(node.getInput(0),
                     node.unify(getShape(node.getInput(0)), node.getSizesInput(1)));
}

/// In opset 1 it repeats one axis, and its numbers have the type of the data.
Shape readOldRepeats(Node &node) {
  std::optional<double> count = matchSplat(node.getInput(1)), axis = matchSplat(node.getInput(2));
  if (!count || !axis)
    node.refuseUnknown(node.getInput(count ? 2 : 1), "'tiles' and 'axis' must be constant");
  Shape repeats(getRank(node.getInput(0)), 1);
  repeats[normalizeAxis(int32_t(std::clamp(*axis, -1e9, 1e9)), int64_t(repeats.size()))] =
      node.facts.requireSize(int64_t(std::clamp(*count, -1e15, 1e15)),
                             "'tiles' must not be negative");
  return repeats;
}

Outputs convertTile(Node &node) {
  GraphBuilder &graph = node.graph;
  Value result = node.getInput(0);
  Shape repeats = node.getVersion() < 6 ? readOldRepeats(node) : node.getSizesInput(1);
  Shape spaced, repeated, tiled;
  if (int64_t(repeats.size()) != getRank(result))
    refuse("there must be {0} repeats, but there are {1}", getRank(result), repeats.size());
  for (auto [size, count] : llvm::zip(getShape(result), repeats)) {
    spaced.append({1, size});
    repeated.append({count, size});
    tiled.push_back(count * size);
  }
  return graph.reshape(graph.broadcast(graph.reshape(result, spaced), repeated), tiled);
}

/// The input's shape and `blocksize`, for the ops that move blocks of pixels to and from channels.
std::pair<Shape, int64_t> readBlocks(Node &node) {
  Shape shape = getShape(node.getInput(0));
  int64_t block = node.getInt("blocksize");
  if (shape.size() != 4 || block < 1 || block > INT16_MAX)
    refuse("it needs an input of 4 axes and a 'blocksize' from 1 to {0}, but has {1} and {2}",
           INT16_MAX, toString(shape), block);
  return {shape, block};
}

Outputs convertDepthToSpace(Node &node) {
  GraphBuilder &graph = node.graph;
  auto [shape, block] = readBlocks(node);
  Dim channels = floorDiv(shape[1], block * block);
  Value input =
      node.conform(node.getInput(0), {shape[0], channels * block * block, shape[2], shape[3]},
                   "the channels must fill whole blocks");
  Value pixels =
      node.has("mode") && node.getString("mode") == "CRD"
          ? graph.transpose(
                graph.reshape(input, {shape[0], channels, block, block, shape[2], shape[3]}),
                {0, 1, 4, 2, 5, 3})
          : graph.transpose(
                graph.reshape(input, {shape[0], block, block, channels, shape[2], shape[3]}),
                {0, 3, 4, 1, 5, 2});
  return graph.reshape(pixels, {shape[0], channels, shape[2] * block, shape[3] * block});
}

Outputs convertSpaceToDepth(Node &node) {
  GraphBuilder &graph = node.graph;
  auto [shape, block] = readBlocks(node);
  Dim height = floorDiv(shape[2], block), width = floorDiv(shape[3], block);
  Value input = node.conform(node.getInput(0), {shape[0], shape[1], height * block, width * block},
                             "the pixels must fill whole blocks");
  Value blocks = graph.reshape(input, {shape[0], shape[1], height, block, width, block});
  return graph.reshape(graph.transpose(blocks, {0, 3, 5, 1, 2, 4}),
                       {shape[0], shape[1] * block * block, height, width});
}

Outputs convertTranspose(Node &node) {
  int64_t rank = getRank(node.getInput(0));
  SmallVector<int64_t> permutation =
      node.has("perm") ? node.getInts("perm") : llvm::to_vector(llvm::reverse(llvm::seq(rank)));
  if (!isPermutation(permutation, rank))
    refuse("'perm' must be a permutation of {0} axes, but is [{1}]", rank,
           llvm::make_range(permutation.begin(), permutation.end()));
  return node.graph.transpose(node.getInput(0), permutation);
}

} // namespace

void addShapeConverters(ConverterTable &table) {
  table.insert({
      {"Constant", convertConstant},
      {"ConstantOfShape", convertConstantOfShape},
      {"DepthToSpace", convertDepthToSpace},
      {"Expand", convertExpand},
      {"Flatten", convertFlatten},
      {"Range", convertRange},
      {"Reshape", convertReshape},
      {"Shape", convertShape},
      {"Size", convertSize},
      {"SpaceToDepth", convertSpaceToDepth},
      {"Squeeze", convertSqueeze},
      {"Tile", convertTile},
      {"Transpose", convertTranspose},
      {"Unsqueeze", convertUnsqueeze},
  });
}

} // namespace dropforge
