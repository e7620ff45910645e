#include "passes/Quantize/Requantize.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Quantization.h"

namespace dropforge {
namespace {

/// How many ops deep the search for constants goes. A layer has a rescale, a bias, an activation, a
/// transpose and perhaps a residual.
constexpr int maxDepth = 8;

/// Builds `x / scale` for a positive scalar `scale`, by dividing only constants. Returns null if
/// that cannot be done, and may then leave dead ops.
class Divider {
public:
  Divider(GraphBuilder &graph, Value scale) : graph(graph), scale(scale) {}

  Value divide(Value x, int depth = 0) {
    Operation *op = x.getDefiningOp();
    if (!op || depth > maxDepth)
      return nullptr;
    if (isa<ConstantOp>(op))
      return graph.div(x, scale);
    if (auto codes = dyn_cast<DequantizeOp>(op)) {
      sawCodes = true;
      return codes.getScale().getType().getElementType().isF32() ? rebuild(op, {1}, depth)
                                                                 : nullptr;
    }
    if (isa<BroadcastOp>(op))
      return rebuild(op, {0}, depth);
    // Other readers would need the undivided value too.
    if (!x.hasOneUse())
      return nullptr;
    if (auto unary = dyn_cast<UnaryOp>(op))
      return unary.getKind() == UnaryKind::Relu ? rebuild(op, {0}, depth) : nullptr;
    if (isa<TransposeOp, ReshapeOp>(op))
      return rebuild(op, {0}, depth);
    auto binary = dyn_cast<BinaryOp>(op);
    if (binary && binary.getKind() == BinaryKind::Mul) {
      auto sums = binary.getLhs().getDefiningOp<CastOp>();
      sawCodes |= sums && isInteger(sums.getInput().getType());
      return rebuild(op, {1}, depth);
    }
    constexpr std::array distributive = {BinaryKind::Add, BinaryKind::Sub, BinaryKind::Min,
                                         BinaryKind::Max};
    return binary && llvm::is_contained(distributive, binary.getKind()) ? rebuild(op, {0, 1}, depth)
                                                                        : nullptr;
  }

  /// Whether some term comes from codes. A quantisation of plain floats keeps its division, and so
  /// the very codes of the specification.
  bool sawCodes = false;

private:
  /// Copies `op`, with the operands at `positions` divided.
  Value rebuild(Operation *op, ArrayRef<unsigned> positions, int depth) {
    SmallVector<Value> operands(op->getOperands());
    for (unsigned position : positions) {
      operands[position] = divide(operands[position], depth + 1);
      if (!operands[position])
        return nullptr;
    }
    Operation *copy = graph.builder.clone(*op);
    copy->setOperands(operands);
    return copy->getResult(0);
  }

  GraphBuilder &graph;
  Value scale;
};

} // namespace

Value foldScale(QuantizeOp op, GraphBuilder &graph) {
  double scale = matchSplat(op.getScale()).value_or(0);
  // A mere change of parameters meets exact ties, which another rounding of the scales would move.
  if (!Quantization::of(op).isPerTensor() || !getElementType(op.getInput()).isF32() ||
      !(0x1p-60 < scale && scale < 0x1p60) || op.getInput().getDefiningOp<DequantizeOp>())
    return nullptr;
  Divider divider(graph, op.getScale());
  Value quotient = divider.divide(op.getInput());
  return quotient && divider.sawCodes ? graph.roundSaturate(quotient, op.getZero()) : nullptr;
}

} // namespace dropforge
