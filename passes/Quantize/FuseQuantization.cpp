// Makes matmuls, convolutions and gathers read the codes of what is dequantised for them.
//
// Every quantised form arrives as float ops between `df.dequantize` and `df.quantize`. What a
// matmul becomes depends on both of its operands:
//
//   left operand       weights                     becomes
//   bytes, by row      bytes, by column            an integer matmul, and a rescale
//   bytes, in blocks   integers, in those blocks   a `df.block_matmul` of integers
//   floats             symmetric, by column        a matmul of narrow weights, and a rescale
//   floats             any other codes             a `df.block_matmul` that dequantises them

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Quantization.h"
#include "dropforge/Passes/Passes.h"
#include "passes/FrozenWeights.h"
#include "passes/Quantize/Dequantized.h"
#include "passes/Quantize/Expansions.h"
#include "passes/Quantize/Requantize.h"
#include "passes/Quantize/SinkDequantization.h"
#include "passes/Remarks.h"
#include "passes/Simplify/ConstantFolder.h"

namespace dropforge {

#define GEN_PASS_DEF_FUSEQUANTIZATION
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Rewrites one matmul or convolution, whose right operand is dequantised from a constant.
class ProductFuser {
public:
  ProductFuser(Operation *op, Dequantized weights)
      : op(op), rewriter(op), graph(rewriter, op->getLoc()), f32(rewriter.getF32Type()),
        input(Dequantized::match(op->getOperand(0))), weights(weights),
        isByColumn(weights.variesOnly(getRank(weights.codes) - 1)) {}

  /// Multiplies the codes of both operands, unless their parameters vary along the reduction.
  bool tryIntegers() {
    auto conv = dyn_cast<ConvOp>(op);
    if (!input || !input->hasBytes() || !isByColumn || isInTraining(op) ||
        !(conv ? weights.hasIntegers() : weights.hasBytes()))
      return false;
    int64_t last = getRank(input->codes) - 1;
    if (conv ? getRank(input->zero) > 0 || !input->variesOnly(0)
             : input->varies(last) || input->block > 1)
      return false;
    // The file's floats would not wrap around, so the sums must not.
    int64_t largestWeight =
        !isUnsigned(weights.codes.getType()) && matchUniform(weights.zero) == 0 ? 128 : UINT8_MAX;
    int64_t depth = product(ArrayRef(getShape(weights.codes)).drop_back()).getConstantTerm();
    int64_t headroom = INT32_MAX - depth * UINT8_MAX * largestWeight;
    if (headroom < 0)
      return false;
    Value bias = takeBias(headroom);
    Codes lhs = {input->codes, input->zero}, rhs = {weights.codes, weights.zero};
    Value sums =
        conv ? convolveCodes(graph, lhs, rhs, conv.getWindow(), int64_t(conv.getGroups()), bias)
             : multiplyCodes(graph, lhs, rhs, bias);
    Value scale = graph.cast(weights.scale, f32), result = graph.cast(sums, f32);
    Value inputScale = graph.cast(input->scale, f32);
    replace(getRank(inputScale) == 0 ? graph.mul(result, graph.mul(scale, inputScale))
                                     : graph.mul(graph.mul(result, scale), inputScale));
    return true;
  }

  /// Widens the weights as they are loaded, and scales the sums.
  bool tryWidening() {
    auto conv = dyn_cast<ConvOp>(op);
    // Centring frozen codes would make a second copy of them.
    bool needsCentering =
        weights.hasIntegers() &&
        !(getElementType(weights.codes).isSignlessInteger(8) && matchUniform(weights.zero) == 0);
    if (!isByColumn || hasBlocksOfInput() || (needsCentering && isInTraining(op)))
      return false;
    Codes narrow = {weights.codes, nullptr};
    if (weights.hasBytes() || (weights.hasIntegers() && conv))
      narrow = centerWeights(graph, {weights.codes, weights.zero});
    else if (!isHalf(weights.codes.getType()) || matchUniform(weights.zero) != 0)
      return false;
    if (narrow.zero && !conv)
      return false;
    Value lhs = graph.cast(op->getOperand(0), f32);
    Value sums = conv ? convolveFloats(conv, lhs, narrow) : graph.matmul(lhs, narrow.values);
    replace(graph.mul(sums, graph.cast(weights.scale, f32)));
    return true;
  }

  /// Builds a `df.block_matmul`. Weights that are quantised by column count as one block.
  bool tryBlocks() {
    Type type = getElementType(weights.codes);
    bool hasBlocksAlongK = weights.block > 1 && weights.axis == 0;
    if (!isa<MatMulOp>(op) || !(isByColumn || hasBlocksAlongK) || getElementBytes(type) > 2 ||
        (isFloat(type) && type.getIntOrFloatBitWidth() < 8))
      return false;
    Shape matrix = getShape(weights.codes);
    bool isQuantized = hasBlocksOfInput();
    int64_t block = isQuantized  ? input->block
                    : isByColumn ? matrix[0].getConstantTerm()
                                 : weights.block;
    Shape blocks = {ceilDiv(matrix[0], block), matrix[1]};
    Value codes = weights.codes, zero = weights.zero;
    if (isSubByteInteger(type) && !isUnsigned(type)) {
      if (!weights.hasIntegers())
        return false;
      codes = flipSignedness(graph, codes);
      zero = flipSignedness(graph, zero);
    }
    Value lhs = isQuantized ? input->codes : graph.cast(op->getOperand(0), f32);
    Value scale = graph.broadcast(weights.scale, blocks);
    zero = getRank(zero) == 0 ? zero : graph.broadcast(zero, blocks);
    replace(graph.create<BlockMatMulOp>(getTensorType(getShape(op->getResult(0)), f32), lhs, codes,
                                        scale, zero,
                                        isQuantized ? describeInputBlocks() : SmallVector<Value>(),
                                        block, /*microkernel=*/nullptr, /*transposed=*/false));
    return true;
  }

private:
  /// Convolves the floats `image` with `filter - zero`, correcting for the zero point as
  /// `convolveCodes` does.
  Value convolveFloats(ConvOp conv, Value image, Codes filter) {
    auto groups = int64_t(conv.getGroups());
    if (filter.zero && groups > 1)
      filter = {subtractInShorts(graph, filter), nullptr};
    Value sums = graph.conv(image, filter.values, conv.getWindow(), groups);
    if (!filter.zero)
      return sums;
    Shape oneOutput = getShape(filter.values);
    oneOutput.back() = 1;
    Value windowSums = graph.conv(image, graph.filled(1, oneOutput, f32), conv.getWindow(), groups);
    return graph.sub(
        sums, graph.mul(graph.broadcast(windowSums, getShape(sums)), graph.cast(filter.zero, f32)));
  }

  /// Whether the left operand is signed bytes in blocks, within which the weights' parameters are
  /// constant too.
  bool hasBlocksOfInput() const {
    if (!input || !isa<MatMulOp>(op) || !input->hasBytes() || isInTraining(op) ||
        !(weights.hasIntegers() || isSubByteInteger(weights.codes.getType())))
      return false;
    Dim depth = getShape(input->codes).back();
    return input->axis == getRank(input->codes) - 1 &&
           input->block % BlockMatMulOp::quantizedBlockMultiple == 0 &&
           mod(depth, input->block) == 0 && isKnownLessOrEqual(depth, maxDotDepth) &&
           !isUnsigned(input->codes.getType()) && matchUniform(input->zero) == 0 &&
           (isByColumn || (weights.block == input->block && weights.axis == 0));
  }

  /// The scale of each block of the left operand, and the sum of its values.
  SmallVector<Value> describeInputBlocks() {
    if (auto rounding = input->codes.getDefiningOp<QuantizeBlocksOp>();
        rounding && input->scale == rounding.getScale())
      return {rounding.getScale(), rounding.getSum()};
    Shape blocks = getShape(input->codes);
    blocks.back() = floorDiv(blocks.back(), input->block);
    Shape split = blocks;
    split.push_back(input->block);
    Value codes = graph.cast(graph.reshape(input->codes, split), rewriter.getI32Type());
    Value sums = graph.reshape(graph.reduce(ReduceKind::Sum, codes, getRank(codes) - 1), blocks);
    Value scale = graph.broadcast(graph.cast(input->scale, f32), blocks);
    return {scale, graph.mul(graph.cast(sums, f32), scale)};
  }

  /// If the op's only reader adds an int32 bias that has the scale of the integer sums, makes that
  /// reader the op to replace, and gives the bias's codes. None may be larger than `headroom`.
  Value takeBias(int64_t headroom) {
    auto add = getOnlyUser<BinaryOp>(op->getResult(0));
    if (!add || add.getKind() != BinaryKind::Add || add.getLhs() != op->getResult(0))
      return nullptr;
    Value addend = add.getRhs();
    if (isa_and_nonnull<BroadcastOp, ReshapeOp>(addend.getDefiningOp()))
      addend = addend.getDefiningOp()->getOperand(0);
    std::optional<Dequantized> bias = Dequantized::match(addend);
    Dim columns = getShape(add).back();
    if (!bias || !getElementType(bias->codes).isSignlessInteger(32) || bias->block > 1 ||
        getShape(bias->codes) != Shape{columns} || matchUniform(bias->zero) != 0)
      return nullptr;
    std::optional<double> inputScale = matchUniform(input->scale);
    std::optional<HostTensor> codes = matchConstant(bias->codes), own = matchConstant(bias->scale),
                              others = matchConstant(weights.scale);
    if (!inputScale || !codes || !own || !others)
      return nullptr;
    auto list = [&](const HostTensor &values) {
      return values.reshape(values.getElementCount()).broadcast(codes->getShape()).toFloats();
    };
    for (auto [code, scale, weightScale] : llvm::zip(list(*codes), list(*own), list(*others)))
      if (std::abs(code) > double(headroom) ||
          !(std::abs(*inputScale * weightScale - scale) <= 2e-7 * scale))
        return nullptr;
    replaced = add;
    rewriter.setInsertionPoint(add);
    return bias->codes;
  }

  void replace(Value result) {
    replaced->getResult(0).replaceAllUsesWith(
        graph.castBack(result, getElementType(op->getResult(0))));
  }

  Operation *op, *replaced = op;
  IRRewriter rewriter;
  GraphBuilder graph;
  Type f32;
  std::optional<Dequantized> input;
  Dequantized weights;
  bool isByColumn;
};

/// Makes a gather of rows of narrow integers read a table in which they share their bytes. Each
/// field of the bytes holds one stretch of a row, so that unpacking reads and writes contiguously.
Value gatherPacked(GatherOp op, GraphBuilder &graph) {
  Type type = getElementType(op);
  std::optional<HostTensor> table = isSubByteInteger(type) && !isFrozenWeight(op.getInput())
                                        ? matchConstant(op.getInput())
                                        : std::nullopt;
  auto bits = int64_t(type.getIntOrFloatBitWidth());
  if (!table || int64_t(op.getAxis() + op.getIndices().size()) == getRank(op.getInput()) ||
      table->getElementCount() == 0 || table->getShape().back() % (8 / bits) != 0)
    return nullptr;
  SmallVector<int64_t> shape(table->getShape());
  int64_t fields = 8 / bits, length = shape.back() /= fields;
  HostTensor dense = table->dense(),
             packed(graph.builder.getIntegerType(8, /*isSigned=*/false), shape);
  const char *from = dense.getBytes().data();
  auto *to = reinterpret_cast<uint8_t *>(packed.getMutableData());
  for (int64_t first = 0; first < packed.getElementCount(); first += length)
    for (int64_t field : llvm::seq(fields))
      for (int64_t position : llvm::seq(length))
        to[first + position] |= uint8_t(*from++) << (field * bits);
  Value rows = graph.gather(graph.constant(packed), op.getIndices(), int64_t(op.getAxis()));
  auto stretches = llvm::map_to_vector(llvm::seq(fields), [&](int64_t field) {
    return graph.cast(
        graph.binary(BinaryKind::ShiftRight, rows, graph.splat(double(field * bits), rows)), type);
  });
  return graph.concat(stretches, getRank(rows) - 1);
}

class FuseQuantization : public impl::FuseQuantizationBase<FuseQuantization> {
public:
  void runOnOperation() override {
    auto find = [](Operation *op) {
      return isa<QuantizeOp, DequantizeOp>(op) ? WalkResult::interrupt() : WalkResult::advance();
    };
    if (!getOperation().walk(find).wasInterrupted())
      return;
    // Quantisation-aware training exports float weights, each with a quantisation.
    rewriteEach<QuantizeOp>([](QuantizeOp op, GraphBuilder &graph) {
      return matchConstant(getRearrangedValue(op.getInput())) ? expand(op, graph) : nullptr;
    });
    numCancelled += sinkDequantization(getOperation(), getTarget(getOperation()));
    foldConstants(getOperation(), {});
    getOperation().walk([&](Operation *op) {
      if (isa<MatMulOp, ConvOp>(op))
        fuseProduct(op);
    });
    foldConstants(getOperation(), {});
    numRequantized += rewriteEach<QuantizeOp>(foldScale);
    rewriteEach<GatherOp>(gatherPacked);
  }

private:
  /// Replaces each `Op` for which `build` gives a value, and returns how many there were.
  template <typename Op>
  int64_t rewriteEach(function_ref<Value(Op, GraphBuilder &)> build) {
    int64_t count = 0;
    getOperation().walk([&](Op op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op.getLoc());
      if (Value replacement = build(op, graph)) {
        rewriter.replaceOp(op, replacement);
        ++count;
      }
    });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
    return count;
  }

  void fuseProduct(Operation *op) {
    std::optional<Dequantized> weights = Dequantized::match(op->getOperand(1));
    if (!weights || op->hasAttr("packed"))
      return;
    auto decline = [&](StringRef reason) {
      remark(op, [&] { return "its right operand is multiplied as floats: " + reason.str(); });
    };
    if (!matchConstant(weights->codes))
      return decline("it is not a constant");
    if (getElementType(op->getResult(0)).isF64() || getElementCount(weights->codes) == 0 ||
        (isa<MatMulOp>(op) && getRank(weights->codes) != 2))
      return decline("it is of float64, is empty, or differs from batch to batch");
    if (isa<ConvOp>(op) && isInTraining(op))
      return decline("a convolution in a module that trains dequantises its filter in each step");
    ProductFuser fuser(op, *weights);
    if (fuser.tryIntegers())
      ++numIntegerProducts;
    else if (fuser.tryWidening() || fuser.tryBlocks())
      ++numNarrowWeights;
    else
      decline("no kernel reads codes of its type, or with scales along those axes");
  }
};

} // namespace
} // namespace dropforge
