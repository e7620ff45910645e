// Converters for the ops that reshape, transpose or repeat a tensor's elements.

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/Ops/Converters.h"

namespace dropforge {
namespace {

/// Rewrites the elements of Reshape's target `shape` that are read from a tensor at run time. Each
/// may turn out to be 0, which copies the input's size, or -1, which is inferred. A `Dim` has no
/// conditional, so each case becomes a flag of 0 or 1 that multiplies its correction.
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
    // A size of -1 counts as 1 until the inferred size is known, below.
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

/// Returns the result's size for a symbolic `size` in Reshape's target shape, where 0 stands for
/// the input's size `own`.
Dim copyIfZero(Node &node, const Dim &size, const Dim &own, bool infersOne,
               const std::string &rule) {
  ShapeFacts &facts = node.facts;
  std::string reason = rule + ", since a size of 0 would copy the input's";
  // A size that `own` is the broadcast of is 0 only if `own` is.
  if (!own.isStatic() && broadcast(size, own) == own)
    return size;
  // Unless a size is inferred, or several are 0 at once, a copy changes the number of elements. The
  // run fails either way, so the usual variant need not leave it to another.
  if (!infersOne && !size.isDataDependent()) {
    facts.requireLessOrEqual(min(own, 1), size, reason);
    return size;
  }
  if (facts.assumeLessOrEqual(min(own, 1), size, reason))
    return size;
  facts.requireLessOrEqual(0, size, rule);
  return facts.shorten(max(size, (1 - size) * own));
}

/// Returns the size in place of Reshape's -1, which `shape` has as a 1.
Dim inferSize(Node &node, ArrayRef<Dim> from, ArrayRef<Dim> shape, const std::string &rule) {
  Dim total = product(from), known = product(shape);
  std::string ambiguity = rule + ": any size would fit in place of -1";
  bool allowsZero = node.getFlag("allowzero");
  if (known == 0 && !allowsZero)
    refuse("{0}", ambiguity);
  if (known != 0)
    if (Dim quotient = floorDiv(total, known); !allowsZero || quotient * known == total ||
                                               node.facts.assumeLessOrEqual(1, known, ambiguity))
      return quotient;
  // Beside a 0, ONNX Runtime leaves the empty axes of both shapes out of the division.
  auto multiplyNonZero = [&](ArrayRef<Dim> sizes) {
    return product(
        llvm::map_to_vector(sizes, [&](const Dim &size) { return node.facts.max(size, 1); }));
  };
  Dim isEmpty = 1 - min(known, 1);
  Dim size = floorDiv(max(total, isEmpty * multiplyNonZero(from)), multiplyNonZero(shape));
  // Attention multiplies and divides this size again and again, so its formula gets a name.
  return known == 0 ? size : node.facts.bindFormula(size);
}

Outputs convertReshape(Node &node) {
  Value input = node.getInput(0);
  Shape from = getShape(input), shape = node.getDims("shape", 1).value_or(Shape());
  std::string rule = "cannot reshape " + toString(from) + " to " + toString(shape);
  resolveDataDependentSizes(node, from, shape, rule);
  Dim *inferred = nullptr;
  bool infersOne = llvm::is_contained(shape, -1);
  for (auto [axis, size] : llvm::enumerate(shape)) {
    if (size == -1 && !inferred) {
      inferred = &size;
      size = 1;
    } else if (size == 0 && !node.getFlag("allowzero")) {
      if (axis >= from.size())
        refuse("{0}: the input has no axis {1} to copy", rule, axis);
      size = from[axis];
    } else if (!size.isStatic() && !node.getFlag("allowzero") && axis < from.size()) {
      size = copyIfZero(node, size, from[axis], infersOne, rule);
    }
    node.facts.requireLessOrEqual(0, size, rule);
  }
  checkShape(shape, getElementType(input));
  if (inferred)
    *inferred = inferSize(node, from, shape, rule);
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
  // TensorFlow's exporter writes an empty list to mean all axes, and ONNX Runtime reads it so.
  if (axes && axes->empty())
    axes.reset();
  if (axes)
    axes = normalizeAxes(*axes, getRank(input));
  Shape before = getShape(input), after;
  for (auto [axis, size] : llvm::enumerate(before)) {
    if (axes ? llvm::is_contained(*axes, int64_t(axis)) : node.chooseRank(size, 1, axis))
      size = 1;
    else
      after.push_back(size);
  }
  return node.graph.reshape(node.requireShape(input, before, "a squeezed axis must have size 1"),
                            after);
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
  return node.broadcastTo(node.getInput(0),
                          node.broadcastShapes(getShape(node.getInput(0)), node.getSizesInput(1)));
}

/// Reads the repeats of opset 1's Tile, which repeats one axis. Its inputs `tiles` and `axis` have
/// the data's element type, so they may be floats.
Shape readOldRepeats(Node &node) {
  std::optional<double> count = matchSplat(node.getInput(1)), axis = matchSplat(node.getInput(2));
  if (!count || !axis)
    node.refuseNonConstant(node.getInput(count ? 2 : 1), "'tiles' and 'axis' must be constant");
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

/// Returns the input's shape and the `blocksize` of a DepthToSpace or SpaceToDepth.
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
      node.requireShape(node.getInput(0), {shape[0], channels * block * block, shape[2], shape[3]},
                        "the channels must fill whole blocks");
  Value pixels =
      node.hasAttribute("mode") && node.getString("mode") == "CRD"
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
  Value input =
      node.requireShape(node.getInput(0), {shape[0], shape[1], height * block, width * block},
                        "the pixels must fill whole blocks");
  Value blocks = graph.reshape(input, {shape[0], shape[1], height, block, width, block});
  return graph.reshape(graph.transpose(blocks, {0, 3, 5, 1, 2, 4}),
                       {shape[0], shape[1] * block * block, height, width});
}

Outputs convertTranspose(Node &node) {
  int64_t rank = getRank(node.getInput(0));
  SmallVector<int64_t> permutation = node.hasAttribute("perm")
                                         ? node.getInts("perm")
                                         : llvm::to_vector(llvm::reverse(llvm::seq(rank)));
  if (!isPermutation(permutation, rank))
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'perm' must be a permutation of {0} axes, but is [{1}]", rank,
           llvm::make_range(permutation.begin(), permutation.end()));
  return node.graph.transpose(node.getInput(0), permutation);
}

} // namespace

void registerReshapingOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"DepthToSpace", convertDepthToSpace},
      {"Expand", convertExpand},
      {"Flatten", convertFlatten},
      {"Reshape", convertReshape},
      {"SpaceToDepth", convertSpaceToDepth},
      {"Squeeze", convertSqueeze},
      {"Tile", convertTile},
      {"Transpose", convertTranspose},
      {"Unsqueeze", convertUnsqueeze},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
