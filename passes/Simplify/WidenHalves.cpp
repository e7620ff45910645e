// Moves chains of arithmetic on `f16` and `bf16` to `f32`, so that they round only at their ends.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Pool.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Scatter.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Readers.h"

namespace dropforge {

#define GEN_PASS_DEF_WIDENHALVES
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// Whether `op` computes new values, which half precision could round or overflow.
bool isArithmetic(Operation *op) {
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return scatter.getKind() == ScatterKind::Add || scatter.getKind() == ScatterKind::Mul;
  return isa<UnaryOp, BinaryOp, ReduceOp, CumulateOp, MatMulOp, ConvOp, SoftmaxOp,
             SoftmaxGradientOp, LayerNormOp, LayerNormGradientOp>(op);
}

/// Whether `op` gives a layer's output, as a bias, a residual or an activation does. Those are no
/// intermediate values of a formula, and any model of half precision has them in range.
bool endsLayer(Operation *op) {
  if (auto unary = dyn_cast<UnaryOp>(op))
    return llvm::is_contained({UnaryKind::Relu, UnaryKind::Gelu, UnaryKind::GeluTanh},
                              unary.getKind());
  auto binary = dyn_cast<BinaryOp>(op);
  return binary && binary.getKind() == BinaryKind::Add;
}

/// Whether `op` gains nothing from `f32` itself, but can pass an unrounded operand on to arithmetic
/// that follows it.
bool passesValuesOn(Operation *op) {
  return isa<BroadcastOp, StretchOp, ReshapeOp, RebindOp, TransposeOp, SliceOp, PadOp, ConcatOp,
             GatherOp, ScatterOp, SelectOp, PoolOp>(op);
}

/// Visits ops in order, and builds an `f32` copy beside each one of half precision that needs it.
/// Later copies read the `f32` value, and all other ops read the rounded one. Whichever of the two
/// ends up with no reader is erased as dead code.
class Widener {
public:
  Widener(const Target &target, PassStatistic &numWidened)
      : target(target), numWidened(numWidened) {}

  void visit(Operation *op) {
    bool isConstant = isa<ConstantOp>(op) || (op->getNumOperands() > 0 &&
                                              llvm::all_of(op->getOperands(), [&](Value operand) {
                                                return constants.contains(operand);
                                              }));
    if (isConstant)
      constants.insert_range(op->getResults());
    if (auto cast = dyn_cast<CastOp>(op))
      return visit(cast);
    if (op->getNumResults() != 1 || !isHalf(op->getResultTypes()[0]))
      return;
    OpBuilder builder(op);
    GraphBuilder graph(builder, op->getLoc());
    Value result = op->getResult(0);
    // An average of unrounded values differs from that of the rounded ones, so all its readers must
    // get the first. With no such operand, its own kernel already adds in `f32`.
    auto pool = dyn_cast<PoolOp>(op);
    if (isArithmetic(op) ||
        (pool && pool.getKind() != PoolKind::Max && unrounded.contains(pool.getInput()))) {
      // A GPU's kernels are bound by memory, where an unrounded copy would take twice the bytes.
      bool isStoredRounded = target.isGpu() && endsLayer(op) && isStoredForReaders(result);
      Value wide = buildWideCopy(graph, op), rounded = graph.cast(wide, getElementType(result));
      result.replaceAllUsesWith(rounded);
      if (!isStoredRounded)
        unrounded[rounded] = wide;
      if (isConstant)
        constants.insert(rounded);
      ++numWidened;
    } else if (passesValuesOn(op) && llvm::any_of(op->getOperands(), [&](Value operand) {
                 return unrounded.contains(operand);
               })) {
      Value wide = buildWideCopy(graph, op);
      unrounded[result] = wide;
    }
  }

private:
  /// An elidable cast makes its input available unrounded. A cast of a widened value to another
  /// float type skips the rounding in between.
  void visit(CastOp op) {
    Type type = getElementType(op);
    if (op.getElidable()) {
      unrounded[op] = op.getInput();
      op.setElidable(false);
    } else if (Value wide = unrounded.lookup(op.getInput()); wide && type.isF32()) {
      op.replaceAllUsesWith(wide);
    } else if (wide && isFloat(type)) {
      op.getInputMutable().assign(wide);
    }
  }

  /// Whether a matmul or a convolution keeps an operand in half precision, and only sums in `f32`.
  /// It does so with weights, which would double in size, and where the CPU multiplies `bf16`
  /// itself.
  bool readsHalves(OpOperand &use, bool hasUnrounded) const {
    return !hasUnrounded || (use.getOperandNumber() == 1 && constants.contains(use.get())) ||
           (target.hasBfloat16Dot && getElementType(use.get()).isBF16());
  }

  /// Casts before any broadcast, where a constant such as a bias can be folded.
  static Value widen(GraphBuilder &graph, Value half) {
    auto broadcast = half.getDefiningOp<BroadcastOp>();
    Value source =
        broadcast && broadcast.getInput().getDefiningOp<ConstantOp>() ? broadcast.getInput() : half;
    return graph.broadcast(graph.cast(source, graph.builder.getF32Type()), getShape(half));
  }

  Value buildWideCopy(GraphBuilder &graph, Operation *op) {
    Type f32 = graph.builder.getF32Type();
    auto operands = llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &use) {
      Value operand = use.get(), wide = unrounded.lookup(operand);
      if (isa<MatMulOp, ConvOp>(op) && readsHalves(use, wide != nullptr))
        return operand;
      if (wide)
        return wide;
      return isHalf(operand.getType()) ? widen(graph, operand) : operand;
    });
    Operation *copy = graph.builder.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(getTensorType(getShape(op->getResult(0)), f32));
    return copy->getResult(0);
  }

  DenseMap<Value, Value> unrounded; ///< The `f32` counterpart of a value of half precision.
  DenseSet<Value> constants;        ///< The values that constant folding will compute.
  const Target &target;
  PassStatistic &numWidened;
};

struct WidenHalves : impl::WidenHalvesBase<WidenHalves> {
  void runOnOperation() override {
    Target target = getTarget(getOperation());
    Widener widener(target, numWidened);
    getOperation().walk([&](Operation *op) { widener.visit(op); });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
