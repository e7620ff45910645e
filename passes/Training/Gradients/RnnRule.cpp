// The gradient of cuDNN's recurrent layers. The other calls are made after the backward pass.

#include "dropforge/IR/Ops/LibraryCall.h"
#include "passes/Training/Gradients/Backpropagation.h"

namespace dropforge {
namespace {

LogicalResult propagateRnn(CudnnRnnOp op, Backpropagation &backward) {
  GraphBuilder &graph = backward.graph;
  op.setKeepsReserve(true);
  Value outputGradient = backward.getOrZeros(op.getOutput());
  auto lastGradients =
      llvm::map_to_vector(op.getLast(), [&](Value last) { return backward.getOrZeros(last); });
  // The weights are no operands, since the runtime still has them in cuDNN's layout.
  auto gradients = CudnnRnnGradientOp::create(
      graph.builder, graph.location, op.getInput().getType(),
      op->getOperands().drop_front().getTypes(), op.getInput(), op.getInitial(), op.getOutput(),
      outputGradient, lastGradients, op.getCell(), op.getSite(), op.getRatioAttr(), op.getTf32(),
      op.getNodeSeed(), op.getSeed(), /*places=*/nullptr);
  for (auto [input, gradient] : llvm::zip_equal(op->getOperands(), gradients->getResults()))
    if (backward.needs(input))
      backward.add(input, gradient);
  return success();
}

} // namespace

static const RegisterGradient<CudnnRnnOp, propagateRnn> rnnGradient;

} // namespace dropforge
