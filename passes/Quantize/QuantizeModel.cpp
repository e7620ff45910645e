// Quantises a float model without calibration data. The pass only states the roundings, as a file
// in the QDQ format would, and `--df-fuse-quantization` then makes integer kernels of them.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Quantize.h"
#include "dropforge/IR/Quantization.h"
#include "dropforge/Passes/Passes.h"
#include "passes/FrozenWeights.h"
#include "passes/Quantize/Dequantized.h"
#include "passes/Quantize/Expansions.h"
#include "passes/Quantize/RoundWeights.h"
#include "passes/Quantize/SinkDequantization.h"
#include "passes/Remarks.h"
#include "passes/Simplify/ConstantFolder.h"

namespace dropforge {

#define GEN_PASS_DEF_QUANTIZEMODEL
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// A smaller layer gains less than quantising its input costs.
constexpr int64_t fewestWeights = 4096, leastDepth = 32;
/// A table must be this large and have rows this long. Smaller ones, such as positions and the
/// angles of a rotary embedding, are not worth their error.
constexpr int64_t fewestTableElements = 1 << 20, shortestTableRow = 256;
constexpr int64_t int4Block = 32;

/// Why an op stays in float.
using Obstacle = std::optional<std::string>;

class QuantizeModel : public impl::QuantizeModelBase<QuantizeModel> {
public:
  using Base::Base;

  void runOnOperation() override {
    if (bits != 8 && bits != 4) {
      getOperation().emitError() << "'bits' must be 8 or 4, but is " << bits;
      return signalPassFailure();
    }
    target = getTarget(getOperation());
    widenStoredHalves();
    sinkDequantization(getOperation(), target);
    foldConstants(getOperation(), {});
    Builder builder(&getContext());
    SmallVector<Attribute> leftInFloat;
    getOperation().walk([&](Operation *op) {
      if (!isCandidate(op))
        return;
      Obstacle obstacle = isa<GatherOp>(op) ? quantizeTable(op) : quantizeProduct(op);
      if (obstacle)
        leftInFloat.push_back(builder.getStringAttr(describeNode(op) + ": " + *obstacle));
      ++(obstacle ? numLeft : numQuantized);
    });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
    getOperation()->setAttr(quantizedAttrName, builder.getStringAttr(summarize()));
    getOperation()->setAttr(leftInFloatAttrName, builder.getArrayAttr(leftInFloat));
    roundedConstants.clear();
    counts.clear();
  }

private:
  /// `pmaddubsw` cannot saturate on weights of 7 bits, and its microkernel is much faster than the
  /// one that takes any weights. With a scale for each column, that costs little accuracy.
  int getLargestCode() const { return !target.isGpu() && target.byteDot == Dot::U8I8x2 ? 64 : 127; }

  std::string summarize() const {
    SmallVector<std::string> parts;
    for (auto [key, count] : counts)
      parts.push_back(
          formatv("{0} {1}{2} to {3}", count, key.first, count == 1 ? "" : "s", key.second));
    return parts.empty() ? "nothing" : llvm::join(parts, ", ");
  }

  /// Turns weights that a file only stores in half precision into the plain constants that they
  /// stand for.
  void widenStoredHalves() {
    getOperation().walk([](DequantizeOp op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op.getLoc());
      if (isHalf(op.getInput().getType()))
        rewriter.replaceOp(op, expand(op, graph));
    });
  }

  /// Whether `op` is a product of floats that the file does not quantise itself, or reads a large
  /// table.
  static bool isCandidate(Operation *op) {
    if (!isa<MatMulOp, ConvOp, ConvTransposeOp>(op))
      return isLargeTable(op);
    auto isDequantized = [](Value operand) {
      return getRearrangedValue(operand).getDefiningOp<DequantizeOp>();
    };
    return isFloat(op->getResultTypes()[0]) && !llvm::all_of(op->getOperands(), isDequantized);
  }

  static bool isLargeTable(Operation *op) {
    auto gather = dyn_cast<GatherOp>(op);
    return gather && gather.getAxis() == 0 && gather.getIndices().size() == 1 &&
           getRank(gather.getInput()) == 2 && isWideFloat(gather.getType()) &&
           matchConstant(gather.getInput()) &&
           !isKnownLess(getElementCount(gather.getInput()), fewestTableElements);
  }

  Obstacle quantizeTable(Operation *op) {
    OpOperand &table = op->getOpOperand(0);
    if (isKnownLess(getShape(table.get()).back(), shortestTableRow))
      return formatv("its table's rows have fewer than {0} elements", shortestTableRow);
    if (Obstacle obstacle = replaceConstant(table, 1, roundByRow))
      return obstacle;
    ++counts[{"table", "int8"}];
    return std::nullopt;
  }

  Obstacle quantizeProduct(Operation *op) {
    if (Obstacle obstacle = findObstacle(op))
      return obstacle;
    OpOperand &weights = op->getOpOperand(1);
    int64_t block = bits == 4 && isa<MatMulOp>(op) ? int4Block : 1;
    StringRef type = block > 1                ? "int4"
                     : getLargestCode() < 127 ? "int8 (weights of 7 bits)"
                                              : "int8";
    // The weights of a file that quantises nothing else stay as they are.
    if (std::optional<Dequantized> own = Dequantized::match(weights.get())) {
      type = "int8 activations, beside the file's own weights";
      block = findActivationBlock(op, *own);
      if (block == 0)
        return "the file quantises its weights, in a way that no integer kernel takes";
    } else if (Obstacle obstacle = replaceConstant(weights, block, [&](const HostTensor &matrix) {
                 return block > 1 ? roundByBlock(matrix, block)
                                  : roundByColumn(matrix, getLargestCode());
               })) {
      return obstacle;
    }
    // Rounding has no gradient, so a model that trains keeps its activations as they are.
    if (!isInTraining(op))
      roundActivations(op, block);
    ++counts[{isa<ConvOp>(op) ? "convolution" : "matmul", type}];
    return std::nullopt;
  }

  /// The blocks in which an integer kernel needs the activations for these `weights`. It is 1 for
  /// whole rows, and 0 if there is no such kernel.
  static int64_t findActivationBlock(Operation *op, const Dequantized &weights) {
    bool isByColumn = weights.variesOnly(getRank(weights.codes) - 1);
    if (isByColumn && (isa<ConvOp>(op) ? weights.hasIntegers() : weights.hasBytes()))
      return 1;
    int64_t block = isByColumn ? int4Block : weights.axis == 0 ? weights.block : 1;
    bool hasKernel = isa<MatMulOp>(op) && weights.hasIntegers() &&
                     block % BlockMatMulOp::quantizedBlockMultiple == 0 &&
                     mod(getShape(weights.codes)[0], block) == 0;
    return hasKernel ? block : 0;
  }

  static Obstacle findObstacle(Operation *op) {
    Value weights = op->getOperand(1);
    auto codes = weights.getDefiningOp<DequantizeOp>();
    if (std::optional<StringRef> type = getNodeOpType(op->getLoc());
        type && getNodeName(op->getLoc())->contains((adapterNodeMark + "/" + *type).str()))
      return "it belongs to a low-rank adapter";
    if (isa<ConvTransposeOp>(op))
      return "transposed convolutions have no integer kernel";
    if (!matchConstant(codes ? codes.getInput() : weights))
      return "its right operand is not a constant";
    if (getElementType(weights).isF64())
      return "it is of float64";
    if (auto conv = dyn_cast<ConvOp>(op); conv && !conv.isGemm())
      return "it is depthwise or has narrow groups, so it has few weights and would gain no speed";
    if (isa<MatMulOp>(op) && getRank(weights) != 2)
      return "its weights differ from batch to batch";
    Dim count = getElementCount(weights), depth = product(ArrayRef(getShape(weights)).drop_back());
    if (isKnownLess(count, fewestWeights) || isKnownLess(depth, leastDepth))
      return formatv(
          "it is too small: it has {0} weights and a reduction depth of {1}, and needs {2} "
          "and {3}",
          count.str(), depth.str(), fewestWeights, leastDepth);
    if (isKnownLess(maxDotDepth, depth))
      return formatv("its reduction depth exceeds {0}", maxDotDepth);
    return std::nullopt;
  }

  /// Replaces the constant that `use` reads by a dequantisation of what `round` makes of it, as a
  /// matrix whose columns are its last axis.
  Obstacle replaceConstant(OpOperand &use, int64_t block,
                           function_ref<std::optional<RoundedWeights>(const HostTensor &)> round) {
    Value &rounded = roundedConstants[{use.get(), use.getOwner()->getName()}];
    if (!rounded) {
      HostTensor weights = *matchConstant(use.get());
      ArrayRef<int64_t> shape = weights.getShape();
      std::optional<RoundedWeights> result =
          round(weights.reshape({llvm::product_of(shape.drop_back()), shape.back()}));
      if (!result)
        return "its weights are not all finite";
      OpBuilder builder(use.get().getDefiningOp());
      GraphBuilder graph(builder, use.getOwner()->getLoc());
      SmallVector<int64_t> scaleShape(result->scales.getShape());
      scaleShape.insert(scaleShape.begin(), shape.size() - 2, 1);
      Value codes = graph.constant(result->codes.reshape(shape));
      Value scale = graph.constant(result->scales.reshape(scaleShape));
      rounded = dequantize(graph, codes, {scale, graph.scalar(0, getElementType(codes)), block, 0},
                           weights.getElementType());
    }
    use.set(rounded);
    return std::nullopt;
  }

  /// Rounds the left operand at run time, by the range of each row or block of it. A result then
  /// never depends on the rest of its batch.
  void roundActivations(Operation *op, int64_t block) const {
    OpBuilder builder(op);
    GraphBuilder graph(builder, op->getLoc());
    Type type = getElementType(op->getOperand(0));
    Value x = graph.cast(op->getOperand(0), builder.getF32Type());
    int64_t last = getRank(x) - 1;
    auto conv = dyn_cast<ConvOp>(op);
    if (block > 1 && !conv) {
      // With a ragged last block, only the weights are quantised.
      if (mod(getShape(x).back(), block) == 0)
        op->setOperand(0, roundToBlocks(graph, op->getOperand(0), block));
      return;
    }
    // A window spans several pixels, which must share their parameters. The padding needs one zero
    // point for all images.
    Type codes = target.byteDot == Dot::I8x4 ? builder.getI8Type()
                                             : builder.getIntegerType(8, /*isSigned=*/false);
    Quantization quantization =
        conv ? fitMagnitude(graph, x, llvm::to_vector(llvm::seq_inclusive<int64_t>(1, last)))
             : fitRange(graph, x, last, codes);
    if (conv && isUnsigned(codes))
      quantization.zero = flipSignedness(graph, quantization.zero);
    op->setOperand(0, dequantize(graph, quantize(graph, x, quantization), quantization, type));
  }

  Target target;
  /// How many ops of each kind were quantised to each type.
  std::map<std::pair<StringRef, StringRef>, int64_t> counts;
  /// Each constant is rounded once for each kind of op that reads it.
  DenseMap<std::pair<Value, mlir::OperationName>, Value> roundedConstants;
};

} // namespace
} // namespace dropforge
