// Folds an inference BatchNorm into the convolution or matmul before it.
//
// With `gain = scale / sqrt(variance + epsilon)`, which has one number for each output channel:
//
//   batch_norm(conv(x, w) + b)  =  conv(x, w * gain) + (bias - (mean - b) * gain)

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/BatchNorm.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/Passes/Passes.h"
#include "passes/FrozenWeights.h"
#include "passes/Remarks.h"

namespace dropforge {

#define GEN_PASS_DEF_FOLDBATCHNORM
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// The constant vector or scalar that `value` is or broadcasts. Null if there is none.
Value matchConstantVector(Value value) {
  if (auto broadcast = value.getDefiningOp<BroadcastOp>())
    value = broadcast.getInput();
  return matchConstant(value) && getRank(value) <= 1 ? value : nullptr;
}

/// Splits a BatchNorm's input into `layer + bias`. The bias is null if no constant is added.
std::pair<Value, Value> splitBias(Value input) {
  auto add = input.getDefiningOp<BinaryOp>();
  if (add && add.getKind() == BinaryKind::Add && input.hasOneUse())
    if (Value bias = matchConstantVector(add.getRhs()))
      return {add.getLhs(), bias};
  return {input, nullptr};
}

/// Says why `norm` cannot be folded into weights, or gives nothing if it can.
std::optional<StringRef> findObstacle(BatchNormOp norm) {
  if (!llvm::all_of(norm->getOperands().drop_front(), matchConstantVector))
    return "its scale, bias, mean and variance are not all constants";
  Value input = splitBias(norm.getInput()).first;
  // Both ops have their output channels on the last axis of their second operand.
  Operation *layer = input.getDefiningOp();
  if (!isa_and_nonnull<ConvOp, MatMulOp>(layer))
    return "it does not directly follow a convolution or a matmul, or other nodes also read its "
           "input";
  if (!input.hasOneUse())
    return "other nodes also read its input, and need it unscaled";
  if (layer->hasAttr("packed") || !matchConstant(layer->getOperand(1)))
    return "the weights of the layer before it are not constants";
  if (isFrozenWeight(layer->getOperand(1)))
    return "the weights of the layer before it are frozen, and are stored as they will be exported";
  if (getElementType(layer->getOperand(1)) != getElementType(input))
    return "the weights of the layer before it are of a narrower type";
  return std::nullopt;
}

/// Builds the replacement of `norm`. The arithmetic on constants is built as ops too, which
/// constant folding then computes.
Value buildReplacement(BatchNormOp norm, GraphBuilder &graph, bool intoWeights) {
  Value variance = norm.getVariance(),
        epsilon = graph.splat(norm.getEpsilon().convertToDouble(), variance);
  Value gain =
      graph.div(norm.getScale(), graph.unary(UnaryKind::Sqrt, graph.add(variance, epsilon)));

  if (!intoWeights)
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
      std::optional<StringRef> obstacle =
          intoWeights ? findObstacle(norm) : StringRef("optimisation is turned off");
      if (obstacle)
        remark(norm, [&] {
          return "the normalisation is not folded into weights, but computed in each run: " +
                 obstacle->str();
        });
      ++(obstacle ? numExpanded : numFolded);
      rewriter.replaceOp(norm, buildReplacement(norm, graph, /*intoWeights=*/!obstacle));
    });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace

bool foldsIntoWeights(BatchNormOp norm) { return !findObstacle(norm); }

} // namespace dropforge
