// The gradient rules of matmuls, convolutions, pools and normalisations.

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/BatchNorm.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Pool.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "passes/NanGuard.h"
#include "passes/Training/Gradients/Backpropagation.h"

namespace dropforge {
namespace {

/// Builds the gradient of the filter of `y = conv(input, filter)`, as one share. `--df-split-sums`
/// may divide it later.
Value buildFilterGradient(GraphBuilder &graph, Value input, Value dy, WindowAttr window,
                          int64_t groups) {
  Shape shape = {1};
  llvm::append_range(shape, window.getSize());
  shape.append({floorDiv(getShape(input).back(), groups), getShape(dy).back()});
  return graph.squeeze(graph.create<FilterGradientOp>(getTensorType(shape, getElementType(dy)),
                                                      input, dy, window, groups),
                       0);
}

/// `transpose(x) * y`, summed over all rows of both.
Value sumOuterProducts(GraphBuilder &graph, Value x, Value y) {
  Dim rows = product(ArrayRef(getShape(x)).drop_back());
  Dim height = getShape(x).back(), width = getShape(y).back();
  if (!height.isStatic() || !width.isStatic())
    return graph.matmul(graph.transposeMatrix(graph.reshape(x, {rows, height})),
                        graph.reshape(y, {rows, width}));
  // A matrix that all rows share is the filter of a pointwise convolution. The filter gradient's
  // schedule suits this shape, with its small result and its long reduction depth K.
  auto pointwise = WindowAttr::get(x.getContext(), {1}, {1}, {1}, Shape(1), Shape(1));
  Value image = graph.reshape(x, {1, rows, height}), gradient = graph.reshape(y, {1, rows, width});
  return graph.squeeze(buildFilterGradient(graph, image, gradient, pointwise, 1), 0);
}

/// Builds the gradient of `operand` as `multiply(x, y)`, which computes `transpose(x) * y`. If
/// `operand` is a transpose, the equal `transpose(multiply(y, x))` is built instead, whose
/// transpose cancels against the one that the operand's own rule adds.
Value multiplyInOperandLayout(GraphBuilder &graph, Value operand, Value x, Value y,
                              function_ref<Value(Value, Value)> multiply) {
  return isMatrixTranspose(operand.getDefiningOp()) ? graph.transposeMatrix(multiply(y, x))
                                                    : multiply(x, y);
}

void propagateMatMul(MatMulOp op, Value dy, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  Value lhs = op.getLhs(), rhs = op.getRhs();
  backward.send(rhs, [&] {
    if (getRank(rhs) == 2)
      return buildWeightGradient(graph, lhs, rhs, dy);
    return multiplyInOperandLayout(graph, rhs, lhs, dy, [&](Value x, Value y) {
      return graph.matmul(graph.transposeMatrix(x), y);
    });
  });
  backward.send(lhs, [&] { return graph.matmul(dy, graph.transposeMatrix(rhs)); });
}

/// The weights are frozen, and stay quantised.
void propagateBlockMatMul(BlockMatMulOp op, Value dy, Backpropagation &backward) {
  backward.add(op.getLhs(),
               backward.graph.create<BlockMatMulOp>(
                   op.getLhs().getType(), dy, op.getRhs(), op.getScale(), op.getZero(),
                   ValueRange(), op.getBlock(), op.getMicrokernelAttr(), !op.getTransposed()));
}

void propagateConv(ConvOp op, Value dy, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  auto groups = int64_t(op.getGroups());
  backward.send(op.getFilter(), [&] {
    return buildFilterGradient(graph, op.getInput(), dy, op.getWindow(), groups);
  });
  backward.send(op.getInput(), [&] {
    return graph.create<ConvTransposeOp>(op.getInput().getType(), dy, op.getFilter(),
                                         op.getWindow(), groups);
  });
}

void propagateConvTranspose(ConvTransposeOp op, Value dy, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  auto groups = int64_t(op.getGroups());
  backward.send(op.getFilter(), [&] {
    return buildFilterGradient(graph, dy, op.getInput(), op.getWindow(), groups);
  });
  backward.send(op.getInput(),
                [&] { return graph.conv(dy, op.getFilter(), op.getWindow(), groups); });
}

void propagatePool(PoolOp op, Value dy, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  Value argmax;
  if (op.getKind() == PoolKind::Max)
    argmax = graph.create<PoolArgmaxOp>(getTensorType(getShape(op), graph.builder.getI32Type()),
                                        op.getInput(), op.getWindow(), op.getCeil());
  backward.add(op.getInput(),
               graph.create<PoolGradientOp>(op.getInput().getType(), op.getKind(), dy, argmax,
                                            op.getWindow(), op.getCeil()));
}

/// Two sums over the batch give all three gradients. With `xhat = (x - mean) / deviation`, and `n`
/// elements in each channel:
///
///   dbias = sum(dy)
///   dscale = sum(dy * xhat)
///   dx = (dy - dbias / n - xhat * dscale / n) * scale / deviation
LogicalResult propagateBatchNormTraining(BatchNormTrainingOp op, Backpropagation &backward) {
  if (backward.get(op.getMean()) || backward.get(op.getVariance()))
    return op.emitError() << DiagnosticCode::NotTrainable
                          << "the loss depends on the running statistics that this BatchNorm "
                             "gives, which have no gradient";
  GraphBuilder &graph = backward.graph;
  Value x = op.getInput(), dy = backward.get(op.getOutput());
  auto axes = llvm::to_vector(llvm::seq(getRank(x) - 1));
  auto sum = [&](Value terms) {
    return graph.reshape(graph.reduce(ReduceKind::Sum, terms, axes), getShape(op.getScale()));
  };
  Value inverseDeviation = graph.reciprocal(
      graph.unary(UnaryKind::Sqrt, graph.add(op.getVariance(), op.getEpsilon().convertToDouble())));
  Value centred = graph.sub(x, op.getMean()), biasGradient = sum(dy);
  Value scaleGradient = graph.mul(sum(graph.mul(dy, centred)), inverseDeviation);
  backward.send(op.getBias(), [&] { return biasGradient; });
  backward.send(op.getScale(), [&] { return scaleGradient; });
  backward.send(x, [&] {
    Value count = graph.size(product(permute(getShape(x), axes)), getElementType(x));
    Value slope = graph.div(graph.mul(scaleGradient, inverseDeviation), count);
    Value centredGradient = graph.sub(dy, graph.div(biasGradient, count));
    Value projected = graph.sub(centredGradient, graph.mul(centred, slope));
    return graph.mul(projected, graph.mul(op.getScale(), inverseDeviation));
  });
  return success();
}

void propagateLayerNorm(LayerNormOp op, Value dy, Backpropagation &backward) {
  backward.add(op.getInput(), backward.graph.create<LayerNormGradientOp>(
                                  dy, op.getInput(), op.getEpsilon(), op.getRms()));
}

/// The probabilities from which to compute a softmax's gradient. Exporters follow attention's
/// softmax with `Where(IsNaN(p), 0, p)`, since a row that is wholly masked gives NaN. Using the
/// result of that `Where`, if there is one, gives such a row a gradient of 0 and not NaN.
Value findProbabilities(SoftmaxOp op) {
  SelectOp guard = op.getLog() ? nullptr : findNanGuard(op);
  return guard ? guard.getResult() : op.getResult();
}

void propagateSoftmax(SoftmaxOp op, Value dy, Backpropagation &backward) {
  Value output = findProbabilities(op);
  if (output != op)
    dy = backward.get(output);
  backward.add(op.getInput(), backward.graph.create<SoftmaxGradientOp>(dy, output, op.getLog()));
}

} // namespace

Value buildWeightGradient(GraphBuilder &graph, Value lhs, Value rhs, Value dy) {
  return multiplyInOperandLayout(graph, rhs, lhs, dy,
                                 std::bind_front(sumOuterProducts, std::ref(graph)));
}

static const RegisterGradient<MatMulOp, propagateMatMul> matMulGradient;
static const RegisterGradient<BlockMatMulOp, propagateBlockMatMul> blockMatMulGradient;
static const RegisterGradient<ConvOp, propagateConv> convGradient;
static const RegisterGradient<ConvTransposeOp, propagateConvTranspose> convTransposeGradient;
static const RegisterGradient<PoolOp, propagatePool> poolGradient;
static const RegisterGradient<BatchNormTrainingOp, propagateBatchNormTraining>
    batchNormTrainingGradient;
static const RegisterGradient<LayerNormOp, propagateLayerNorm> layerNormGradient;
static const RegisterGradient<SoftmaxOp, propagateSoftmax> softmaxGradient;

} // namespace dropforge
