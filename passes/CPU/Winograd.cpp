// Rewrites convolutions and their filter gradients to use Winograd's algorithm. WinogradAlgorithm.h
// derives the matrices, and WinogradCost.h decides where the algorithm pays.
//
// A convolution sums over its input channels. That sum can be taken before the output transform, so
// the multiplications become one GEMM for each of the n*n points of a tile:
//
//   image  [N, H, W, C]  --Bᵀ-->  [tiles, n*n, C] --+
//                                                   +--GEMMs-->  [tiles, n*n, K]  --Aᵀ-->  result
//   filter [r, r, C, K]  --G--->  [n*n, C, K] ------+
//
// Those GEMMs are a pointwise `df.conv` with a group for each point, so they need no kernel of
// their own. The filter's transform is an op too, which `--df-prepack` folds if the filter is
// constant.

#include "dropforge/IR/Ops/Winograd.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/Passes/Passes.h"
#include "passes/CPU/WinogradCost.h"
#include "passes/FrozenWeights.h"
#include "passes/Remarks.h"

namespace dropforge {

#define GEN_PASS_DEF_WINOGRAD
#include "dropforge/Passes/Passes.h.inc"

namespace {

using Matrix = WinogradAlgorithm::Matrix;

/// What a `df.conv` and a `df.filter_gradient` have in common: the convolution that they belong to.
struct Convolution {
  explicit Convolution(ConvOp op)
      : op(op), window(op.getWindow()), groups(int64_t(op.getGroups())), input(op.getInput()),
        output(getShape(op)) {}
  explicit Convolution(FilterGradientOp op)
      : op(op), window(op.getWindow()), groups(int64_t(op.getGroups())), input(op.getInput()),
        output(getShape(op.getGradient())) {}

  Operation *op;
  WindowAttr window;
  int64_t groups;
  Value input;
  Shape output;
};

//===----------------------------------------------------------------------===//
// The decision
//===----------------------------------------------------------------------===//

/// Says why the algorithm cannot compute `conv` at all, or gives nothing if it can.
std::optional<StringRef> findObstacle(const Convolution &conv) {
  WindowAttr window = conv.window;
  using Pair = ArrayRef<int64_t>;
  if (window.getRank() != 2)
    return "that needs two spatial axes";
  if (!llvm::all_equal(window.getSize()) ||
      WinogradAlgorithm::getCandidates(window.getSize()[0]).empty())
    return "that needs a square filter of 2x2 to 5x5";
  if (window.getStride() != Pair{1, 1} || window.getDilation() != Pair{1, 1})
    return "that needs a stride and a dilation of 1";
  if (!getStatic(window.getLow()) || !getShape(conv.input).back().isStatic() ||
      !conv.output.back().isStatic())
    return "that needs static padding and static numbers of channels";
  if (conv.op->hasAttr("exact") || isInteger(conv.input.getType()))
    return "it is quantised, and its integer sums must be exact";
  if (getElementBytes(conv.input.getType()) < 4)
    return "half precision is too coarse for its transforms";
  if (auto op = dyn_cast<ConvOp>(conv.op); op && op.getPacked())
    return "its filter is already packed";
  if (isa<FilterGradientOp>(conv.op) && getShape(conv.op->getResult(0))[0] != 1)
    return "its sum is already split into shares";
  return std::nullopt;
}

bool hasConstantFilter(const Convolution &conv) {
  if (!isa<ConvOp>(conv.op))
    return false;
  Value filter = cast<ConvOp>(conv.op).getFilter();
  while (isa_and_nonnull<ReshapeOp, TransposeOp, SliceOp>(filter.getDefiningOp()))
    filter = filter.getDefiningOp()->getOperand(0);
  return filter.getDefiningOp<ConstantOp>() && !isFrozenWeight(filter);
}

/// As in "the 3x3 convolution of stride 2x2 from 64 to 128 channels".
std::string describe(const Convolution &conv) {
  auto join = [](ArrayRef<int64_t> sizes) {
    return llvm::join(llvm::map_range(sizes, llvm::itostr), "x");
  };
  std::string text = isa<ConvOp>(conv.op) ? "the " : "the weight gradient of the ";
  text += join(conv.window.getSize()) + " convolution";
  if (llvm::product_of(conv.window.getStride()) != 1)
    text += " of stride " + join(conv.window.getStride());
  if (llvm::product_of(conv.window.getDilation()) != 1)
    text += " with dilation " + join(conv.window.getDilation());
  text += printable(" from " + getShape(conv.input).back().str() + " to " +
                    conv.output.back().str() + " channels");
  return conv.groups == 1 ? text : formatv("{0} in {1} groups", text, conv.groups).str();
}

//===----------------------------------------------------------------------===//
// The rewrite
//===----------------------------------------------------------------------===//

class WinogradRewriter {
public:
  WinogradRewriter(const Convolution &conv, const WinogradAlgorithm &algorithm,
                   const Target &target)
      : rewriter(conv.op), graph(rewriter, conv.op->getLoc()), conv(conv), algorithm(algorithm),
        target(target), area(algorithm.getArea()), low(*getStatic(conv.window.getLow())) {}

  /// Computes `Aᵀ (G filter ⊙ Bᵀ input)`, with one op or with one for each step.
  void rewrite(ConvOp op, bool asOneKernel) {
    Value taps = graph.cast(packFilter(op.getFilter()), getElementType(op));
    mlir::DenseFPElementsAttr back =
        toAttribute(WinogradAlgorithm::transpose(algorithm.getOutputMatrix()));
    if (asOneKernel) {
      rewriter.replaceOpWithNewOp<WinogradConvOp>(
          op, op.getType(), conv.input, transformFilter(taps), taps,
          toAttribute(algorithm.getInputMatrix()), back, low);
      return;
    }
    Value tiles = transformInput();
    Value products = graph.create<ConvOp>(
        getTensorType(withChannels(tiles, conv.output.back() * area), getElementType(op)), tiles,
        transformFilter(taps), /*pad=*/nullptr, /*outliers=*/ValueRange(), getPointwise(),
        area * conv.groups,
        /*packed=*/true, /*exact=*/false, /*microkernel=*/nullptr);
    Shape shape = withChannels(tiles, area);
    shape.push_back(conv.output.back());
    rewriter.replaceOpWithNewOp<WinogradOutputOp>(op, op.getType(), graph.reshape(products, shape),
                                                  conv.input, taps, back, low,
                                                  /*filter_gradient=*/false);
  }

  /// Computes `Gᵀ (A dy ⊙ Bᵀ input)`, summed over all tiles, which is the derivative of the
  /// convolution's formula with respect to the filter.
  void rewrite(FilterGradientOp op) {
    Value tiles = transformInput();
    Value gradients = graph.flattenFrom(
        transformTiles(op.getGradient(), algorithm.getOutputMatrix(), {0, 0}, countTiles()), 3);
    Dim channels = getShape(op)[3], outputs = conv.output.back();
    Value sums = graph.create<FilterGradientOp>(
        getTensorType({1, 1, 1, channels, getShape(gradients).back()}, getElementType(op)), tiles,
        gradients, getPointwise(), area * conv.groups);
    // For the output transform, each input channel is an "image" that consists of one tile.
    Value byChannel = graph.create<WinogradOutputOp>(
        getTensorType({channels, algorithm.getTaps(), algorithm.getTaps(), outputs},
                      getElementType(op)),
        graph.reshape(sums, {channels, 1, 1, area, outputs}), conv.input, op.getGradient(),
        toAttribute(WinogradAlgorithm::transpose(algorithm.getFilterMatrix())), low,
        /*filter_gradient=*/true);
    rewriter.replaceOp(op, graph.unsqueeze(graph.moveAxis(byChannel, 0, 2), 0));
  }

private:
  /// Gives `[batch, tiles down, tiles across, area * channels]`.
  Value transformInput() {
    return graph.flattenFrom(
        transformTiles(conv.input, algorithm.getInputMatrix(), low, countTiles()), 3);
  }

  /// Packs the untransformed filter as one matrix for each tap and group.
  Value packFilter(Value filter) {
    int64_t taps = algorithm.getTaps(), groups = conv.groups;
    Dim channels = getShape(filter)[2], columns = floorDiv(conv.output.back(), groups);
    Value byGroup =
        graph.moveAxis(graph.reshape(filter, {taps * taps, channels, groups, columns}), 2, 1);
    return graph.pack(graph.reshape(byGroup, {taps * taps * groups, channels, columns}),
                      target.choosePanelWidth(columns, getElementType(conv.input)));
  }

  /// Transforms the packed filter, as an image of one tile whose "channels" are all the elements of
  /// one tap. The transform treats each of those alike, so it keeps their packed order. Packing
  /// comes first because the filter is smaller before its transform.
  Value transformFilter(Value packed) {
    Shape shape = getShape(packed);
    shape[0] = conv.groups;
    Value image =
        graph.reshape(packed, {1, algorithm.getTaps(), algorithm.getTaps(), product(shape)});
    shape[0] = area * conv.groups;
    return graph.reshape(transformTiles(image, algorithm.getFilterMatrix(), {0, 0}, {1, 1}), shape);
  }

  /// Cuts `image` into `counts` tiles down and across, and applies `matrix` along both axes of
  /// each.
  Value transformTiles(Value image, const Matrix &matrix, ArrayRef<int64_t> padding,
                       ArrayRef<Dim> counts) {
    Shape shape = {getShape(image)[0], counts[0], counts[1], area, getShape(image)[3]};
    return graph.create<WinogradInputOp>(getTensorType(shape, getElementType(image)), image,
                                         toAttribute(matrix), algorithm.getOutputs(), padding);
  }

  mlir::DenseFPElementsAttr toAttribute(const Matrix &matrix) {
    SmallVector<double> values;
    for (ArrayRef<double> row : matrix)
      llvm::append_range(values, row);
    return mlir::DenseFPElementsAttr::get(
        RankedTensorType::get({int64_t(matrix.size()), int64_t(matrix[0].size())},
                              rewriter.getF64Type()),
        values);
  }

  static Shape withChannels(Value image, const Dim &channels) {
    Shape shape = getShape(image);
    shape.back() = channels;
    return shape;
  }
  Shape countTiles() const {
    return {ceilDiv(conv.output[1], algorithm.getOutputs()),
            ceilDiv(conv.output[2], algorithm.getOutputs())};
  }
  WindowAttr getPointwise() const {
    return WindowAttr::get(conv.op->getContext(), {1, 1}, {1, 1}, {1, 1}, Shape(2), Shape(2));
  }

  IRRewriter rewriter;
  GraphBuilder graph;
  const Convolution &conv;
  const WinogradAlgorithm &algorithm;
  const Target &target;
  int64_t area;             ///< The number of points in a tile.
  SmallVector<int64_t> low; ///< The padding before each spatial axis.
};

/// Rewrites `conv` if the algorithm applies and pays, and returns whether it did.
bool tryWinograd(const Convolution &conv, const Target &target) {
  if (std::optional<StringRef> obstacle = findObstacle(conv)) {
    remark(conv.op, [&] { return describe(conv) + " does not use Winograd: " + obstacle->str(); });
    return false;
  }
  WinogradCost cost(
      {.output = conv.output,
       .inputChannels = getShape(conv.input).back().getConstantTerm(),
       .groups = conv.groups,
       .taps = conv.window.getSize()[0],
       .elementBytes = getElementBytes(conv.input.getType()),
       .hasConstantFilter = hasConstantFilter(conv),
       .hasNarrowFilter = getElementType(conv.op->getOperand(1)) != getElementType(conv.input)},
      target);
  std::optional<WinogradAlgorithm> algorithm = cost.choose();
  remark(conv.op, [&] {
    std::string choice =
        algorithm ? formatv("uses Winograd with {0}x{0} tiles", algorithm->getOutputs()).str()
                  : "does not use Winograd";
    return describe(conv) + " " + choice + ": " + cost.describe();
  });
  if (!algorithm)
    return false;

  WinogradRewriter rewriter(conv, *algorithm, target);
  if (auto op = dyn_cast<ConvOp>(conv.op))
    rewriter.rewrite(op, cost.fitsOneKernel(*algorithm));
  else
    rewriter.rewrite(cast<FilterGradientOp>(conv.op));
  return true;
}

struct Winograd : impl::WinogradBase<Winograd> {
  void runOnOperation() override {
    Target target = getTarget(getOperation());
    getOperation().walk([&](Operation *op) {
      std::optional<Convolution> conv;
      if (auto forward = dyn_cast<ConvOp>(op))
        conv.emplace(forward);
      // A pointwise filter gradient may belong to a matmul, of which no one expects Winograd.
      else if (auto gradient = dyn_cast<FilterGradientOp>(op);
               gradient && gradient.getWindow().getTapCount() > 1)
        conv.emplace(gradient);
      if (conv)
        ++(tryWinograd(*conv, target) ? numWinograd : numDirect);
    });
  }
};

} // namespace
} // namespace dropforge
