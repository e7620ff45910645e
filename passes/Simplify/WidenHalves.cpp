#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Pool.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Scatter.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_WIDENHALVES
#include "dropforge/Passes/Passes.h.inc"

namespace {

bool isArithmetic(Operation *op) {
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return scatter.getKind() == ScatterKind::Add || scatter.getKind() == ScatterKind::Mul;
  // Such a schedule keeps intermediate values in its result, where half precision would round them.
  auto leading = dyn_cast<LeadingOpInterface>(op);
  return isa<UnaryOp, BinaryOp, ReduceOp, CumulateOp>(op) ||
         (leading && leading.getEpilogue() == Epilogue::SameType);
}

/// Whether `op` loses nothing on half precision, but can pass unrounded values on.
bool isTransparent(Operation *op) {
  return isa<BroadcastOp, ReshapeOp, RebindOp, TransposeOp, SliceOp, PadOp, ConcatOp, GatherOp,
             ScatterOp, SelectOp, PoolOp>(op);
}

/// Gives values in half precision an `f32` twin. Whichever of the two has no reader is dead code.
class Widener {
public:
  void visit(Operation *op) {
    if (auto cast = dyn_cast<CastOp>(op))
      return visit(cast);
    if (op->getNumResults() != 1 || !isHalf(op->getResultTypes()[0]))
      return;
    OpBuilder builder(op);
    GraphBuilder graph(builder, op->getLoc());
    Value result = op->getResult(0);
    if (isArithmetic(op)) {
      Value wide = buildTwin(graph, op), rounded = graph.cast(wide, getElementType(result));
      result.replaceAllUsesWith(rounded);
      unrounded[rounded] = wide;
    } else if (isTransparent(op) && llvm::any_of(op->getOperands(), [&](Value operand) {
                 return unrounded.contains(operand);
               })) {
      Value wide = buildTwin(graph, op);
      unrounded[result] = wide;
    }
  }

private:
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

  Value buildTwin(GraphBuilder &graph, Operation *op) {
    Type f32 = graph.builder.getF32Type();
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      if (Value wide = unrounded.lookup(operand))
        return wide;
      return isHalf(operand.getType()) ? graph.cast(operand, f32) : operand;
    });
    Operation *twin = graph.builder.clone(*op);
    twin->setOperands(operands);
    twin->getResult(0).setType(getTensorType(getShape(op->getResult(0)), f32));
    return twin->getResult(0);
  }

  DenseMap<Value, Value> unrounded;
};

struct WidenHalves : impl::WidenHalvesBase<WidenHalves> {
  void runOnOperation() override {
    Widener widener;
    getOperation().walk([&](Operation *op) { widener.visit(op); });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
