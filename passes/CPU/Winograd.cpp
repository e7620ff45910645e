// A correlation is the transpose of a product of polynomials, which takes one multiplication for
// each point that both are evaluated at. In Lavin and Gray's letters ("Fast Algorithms for
// Convolutional Neural Networks", 2016), a tile of the output is Aᵀ(G filter ⊙ Bᵀ input).

#include "dropforge/IR/Ops/Winograd.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_WINOGRAD
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Infinity is one more. These round less than 0, ±1 and ±2 do, and their powers are exact in
/// binary.
constexpr std::array<double, 3> fewPoints = {0, 1, -1};
constexpr std::array<double, 5> manyPoints = {0, 0.625, -0.625, 1.5, -1.5};

using Matrix = SmallVector<SmallVector<double>>;

Matrix transpose(const Matrix &matrix) {
  Matrix transposed(matrix[0].size());
  for (ArrayRef<double> row : matrix)
    for (auto [column, value] : llvm::zip(transposed, row))
      column.push_back(value);
  return transposed;
}

/// The algorithm for one axis. Each matrix has a row for each point.
struct Algorithm {
  ArrayRef<double> finite;
  int64_t taps;

  int64_t getPoints() const { return int64_t(finite.size()) + 1; }
  int64_t getOutputs() const { return getPoints() - taps + 1; }

  /// A: evaluates a polynomial with that many coefficients.
  Matrix getPowers(int64_t count) const {
    Matrix matrix(getPoints(), SmallVector<double>(count));
    for (auto [row, point] : llvm::zip(matrix, finite))
      for (auto [exponent, power] : llvm::enumerate(row))
        power = std::pow(point, exponent);
    matrix.back().back() = 1;
    return matrix;
  }

  /// G: it takes the denominators of Lagrange's formula, since a filter is transformed least often.
  Matrix getFilterMatrix() const {
    Matrix matrix = getPowers(taps);
    for (auto [row, point] : llvm::zip(matrix, finite))
      for (double other : finite)
        for (double &power : row)
          power /= other == point ? 1 : point - other;
    return matrix;
  }

  /// Bᵀ: the coefficients of the polynomial whose roots are all the other points.
  Matrix getInputMatrix() const {
    Matrix matrix(getPoints(), SmallVector<double>(getPoints()));
    for (auto [own, row] : llvm::enumerate(matrix)) {
      row[0] = 1;
      for (auto [other, root] : llvm::enumerate(finite))
        if (double lower = 0; other != own)
          for (double &coefficient : row)
            lower = std::exchange(coefficient, lower - root * coefficient);
    }
    return matrix;
  }
};

class Rewriter {
public:
  Rewriter(Operation *op, WindowAttr window, uint64_t groups, Value output, const Target &target)
      : rewriter(op), graph(rewriter, op->getLoc()), op(op), window(window),
        groups(int64_t(groups)), input(op->getOperand(0)), output(getShape(output)),
        target(target) {}

  void rewrite(ConvOp conv) {
    if (conv.getPacked() || conv.getExact() || !choose(isFixed(conv.getFilter())))
      return;
    Value taps = packFilter(conv.getFilter());
    DenseFPElementsAttr back = toAttribute(transpose(algorithm.getPowers(algorithm.getOutputs())));
    if (staysInCache()) {
      rewriter.replaceOpWithNewOp<WinogradConvOp>(op, conv.getType(), input, transformFilter(taps),
                                                  taps, toAttribute(algorithm.getInputMatrix()),
                                                  back, getLow());
      return;
    }
    Value tiles = transformInput();
    Value products = graph.create<ConvOp>(
        getTensorType(withChannels(tiles, output.back() * getArea()), getElementType(conv)), tiles,
        transformFilter(taps), getPointwise(), getArea() * groups, /*packed=*/true);
    Shape shape = withChannels(tiles, getArea());
    shape.push_back(output.back());
    rewriter.replaceOpWithNewOp<WinogradOutputOp>(
        op, conv.getType(), graph.reshape(products, shape), input, taps, back, getLow(),
        /*filter_gradient=*/false);
  }

  /// The same three factors, with the filter's as the unknown.
  void rewrite(FilterGradientOp gradient) {
    Shape filter = getShape(gradient);
    if (filter[0] != 1 || !choose(/*hasFixedFilter=*/false))
      return;
    Value tiles = transformInput();
    Value outputs = graph.flattenFrom(toTiles(gradient.getGradient(),
                                              algorithm.getPowers(algorithm.getOutputs()), {0, 0},
                                              countTiles()),
                                      3);
    Dim channels = filter[3];
    Value sums = graph.create<FilterGradientOp>(
        getTensorType({1, 1, 1, channels, getShape(outputs).back()}, getElementType(gradient)),
        tiles, outputs, getPointwise(), getArea() * groups);
    Value byChannel = graph.create<WinogradOutputOp>(
        getTensorType({channels, algorithm.taps, algorithm.taps, output.back()},
                      getElementType(gradient)),
        graph.reshape(sums, {channels, 1, 1, getArea(), output.back()}), input,
        gradient.getGradient(), toAttribute(transpose(algorithm.getFilterMatrix())), getLow(),
        /*filter_gradient=*/true);
    rewriter.replaceOp(op, graph.unsqueeze(graph.moveAxis(byChannel, 0, 2), 0));
  }

private:
  /// Whether it will be transformed once, at compile time.
  static bool isFixed(Value filter) {
    while (isa_and_nonnull<ReshapeOp, TransposeOp, SliceOp>(filter.getDefiningOp()))
      filter = filter.getDefiningOp()->getOperand(0);
    return filter.getDefiningOp<ConstantOp>() != nullptr;
  }

  /// Picks the algorithm with the least estimated time, if that is clearly below the direct one's.
  bool choose(bool hasFixedFilter) {
    using Pair = ArrayRef<int64_t>;
    if (window.getStride() != Pair{1, 1} || window.getDilation() != Pair{1, 1} ||
        !llvm::all_equal(window.getSize()) || !getStatic(window.getLow()) ||
        !getShape(input).back().isStatic() || !output.back().isStatic() ||
        getElementBytes(input.getType()) < 4)
      return false;
    images = double(output[0].getStatic().value_or(hasFixedFilter ? 1 : 16));
    auto inputs = double(getShape(input).back().getConstantTerm()),
         outputs = double(output.back().getConstantTerm());
    auto multiply = [&](double rows, double area) {
      return area * inputs * outputs / double(groups) * std::max(rows, target.getMemoryCost());
    };
    int64_t taps = window.getSize()[0];
    double least = 0.8 * multiply(estimateTiles(1), double(taps * taps));
    for (Algorithm candidate : {Algorithm{fewPoints, taps}, Algorithm{manyPoints, taps}}) {
      if (taps < 2 || candidate.getOutputs() < 2)
        continue;
      double tiles = estimateTiles(candidate.getOutputs()),
             area = std::pow(candidate.getPoints(), 2);
      double time = multiply(tiles, area) + (hasFixedFilter ? 0 : multiply(0, area)) +
                    2 * tiles * area * (inputs + outputs) * target.getSharedCacheCost();
      if (time < least)
        std::tie(least, algorithm) = std::pair(time, candidate);
    }
    return !algorithm.finite.empty();
  }

  /// Symbolic sizes are taken to be those of a middling image, or of a batch of them in training.
  double estimateTiles(int64_t side) const {
    auto along = [&](size_t axis) {
      return double(llvm::divideCeil(output[axis].getStatic().value_or(28), side));
    };
    return images * along(1) * along(2);
  }

  /// Whether a task can do all three steps on a few tiles. It then reads the whole filter, and
  /// there must be enough such tasks to share out.
  bool staysInCache() const {
    constexpr int64_t filterCaches = 5, mostChannels = 512, fewestTiles = 384;
    int64_t inputs = getShape(input).back().getConstantTerm(),
            outputs = output.back().getConstantTerm();
    return groups == 1 && inputs + outputs <= mostChannels &&
           estimateTiles(algorithm.getOutputs()) >= fewestTiles &&
           getArea() * inputs * outputs * getElementBytes(input.getType()) <=
               filterCaches * target.l2Bytes;
  }

  Value transformInput() {
    return graph.flattenFrom(toTiles(input, algorithm.getInputMatrix(), getLow(), countTiles()), 3);
  }

  Value packFilter(Value filter) {
    int64_t taps = algorithm.taps;
    Dim channels = getShape(filter)[2], columns = floorDiv(output.back(), groups);
    Value byGroup =
        graph.moveAxis(graph.reshape(filter, {taps * taps, channels, groups, columns}), 2, 1);
    return graph.pack(graph.reshape(byGroup, {taps * taps * groups, channels, columns}),
                      target.choosePanelWidth(columns, getElementType(filter)));
  }

  /// Each element is transformed on its own, so the filter is packed first, while it is smaller.
  Value transformFilter(Value packed) {
    Shape shape = getShape(packed);
    shape[0] = groups;
    Value image = graph.reshape(packed, {1, algorithm.taps, algorithm.taps, product(shape)});
    shape[0] = getArea() * groups;
    return graph.reshape(toTiles(image, algorithm.getFilterMatrix(), {0, 0}, {1, 1}), shape);
  }

  Value toTiles(Value image, const Matrix &matrix, ArrayRef<int64_t> low, ArrayRef<Dim> counts) {
    Shape shape = {getShape(image)[0], counts[0], counts[1], getArea(), getShape(image)[3]};
    return graph.create<WinogradInputOp>(getTensorType(shape, getElementType(image)), image,
                                         toAttribute(matrix), algorithm.getOutputs(), low);
  }

  DenseFPElementsAttr toAttribute(const Matrix &matrix) {
    SmallVector<double> values;
    for (ArrayRef<double> row : matrix)
      llvm::append_range(values, row);
    return DenseFPElementsAttr::get(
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
    return {ceilDiv(output[1], algorithm.getOutputs()), ceilDiv(output[2], algorithm.getOutputs())};
  }
  SmallVector<int64_t> getLow() const { return *getStatic(window.getLow()); }
  int64_t getArea() const { return algorithm.getPoints() * algorithm.getPoints(); }
  WindowAttr getPointwise() const {
    return WindowAttr::get(op->getContext(), {1, 1}, {1, 1}, {1, 1}, Shape(2), Shape(2));
  }

  IRRewriter rewriter;
  GraphBuilder graph;
  Operation *op;
  WindowAttr window;
  int64_t groups;
  Value input;
  Shape output;
  const Target &target;
  Algorithm algorithm = {};
  double images = 1;
};

struct Winograd : impl::WinogradBase<Winograd> {
  void runOnOperation() override {
    Target target = getTarget(getOperation());
    getOperation().walk([&](Operation *op) {
      if (auto conv = dyn_cast<ConvOp>(op))
        Rewriter(op, conv.getWindow(), conv.getGroups(), conv, target).rewrite(conv);
      else if (auto gradient = dyn_cast<FilterGradientOp>(op))
        Rewriter(op, gradient.getWindow(), gradient.getGroups(), gradient.getGradient(), target)
            .rewrite(gradient);
    });
  }
};

} // namespace
} // namespace dropforge
