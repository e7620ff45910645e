#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/BatchNorm.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/Passes/Passes.h"

namespace dropforge {

#define GEN_PASS_DEF_FOLDBATCHNORM
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// A layer with constant weights, whose output channels are the weights' last axis.
bool isScalableLayer(Value value) {
  Operation *op = value.getDefiningOp();
  return isa_and_nonnull<ConvOp, MatMulOp>(op) && value.hasOneUse() && !op->hasAttr("packed") &&
         matchConstant(op->getOperand(1));
}

/// The constant that `value` broadcasts, or `value` itself if that is constant.
Value matchBias(Value value) {
  if (auto broadcast = value.getDefiningOp<BroadcastOp>())
    value = broadcast.getInput();
  return matchConstant(value) && getRank(value) <= 1 ? value : nullptr;
}

/// What a BatchNorm reads, as a layer and the constant bias after it, if there is one.
std::pair<Value, Value> splitBias(Value input) {
  auto add = input.getDefiningOp<BinaryOp>();
  if (add && add.getKind() == BinaryKind::Add && input.hasOneUse())
    if (Value bias = matchBias(add.getRhs()))
      return {add.getLhs(), bias};
  return {input, nullptr};
}

/// Builds ops on the constants, and leaves computing them to constant folding.
Value lower(BatchNormOp norm, GraphBuilder &graph, bool intoWeights) {
  Value variance = norm.getVariance(),
        epsilon = graph.splat(norm.getEpsilon().convertToDouble(), variance);
  Value gain =
      graph.div(norm.getScale(), graph.unary(UnaryKind::Sqrt, graph.add(variance, epsilon)));

  if (!intoWeights || !foldsIntoWeights(norm))
    return graph.add(graph.mul(graph.sub(norm.getInput(), norm.getMean()), gain), norm.getBias());

  auto [layer, bias] = splitBias(norm.getInput());
  Value weights = graph.mul(layer.getDefiningOp()->getOperand(1), gain);
  Operation *scaled = graph.builder.clone(*layer.getDefiningOp());
  scaled->setOperand(1, weights);
  Value offset = bias ? graph.sub(norm.getMean(), bias) : norm.getMean();
  return graph.add(scaled->getResult(0), graph.sub(norm.getBias(), graph.mul(offset, gain)));
}

struct FoldBatchNorm : impl::FoldBatchNormBase<FoldBatchNorm> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([&](BatchNormOp norm) {
      IRRewriter rewriter(norm);
      GraphBuilder graph(rewriter, norm.getLoc());
      rewriter.replaceOp(norm, lower(norm, graph, intoWeights));
    });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace

bool foldsIntoWeights(BatchNormOp norm) {
  return isScalableLayer(splitBias(norm.getInput()).first) &&
         llvm::all_of(norm->getOperands().drop_front(), matchBias);
}

} // namespace dropforge
