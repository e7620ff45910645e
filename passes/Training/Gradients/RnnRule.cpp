// The gradient of cuDNN's recurrent layers. The other calls are made after the backward pass.

#include "dropforge/IR/Ops/LibraryCall.h"
#include "passes/Training/Gradients/Backpropagation.h"

namespace dropforge {
namespace {

LogicalResult propagateCall(LibraryCallOp op, Backpropagation &backward) {
  if (op.getRoutine() != Routine::Rnn)
    return op.emitOpError("lies between a parameter and the loss, but has no gradient");
  GraphBuilder &graph = backward.graph;
  NamedAttrList parameters(op.getParameters());
  parameters.set("keeps_reserve", graph.builder.getAttr<DimsAttr>(Shape{1}));
  op.setParametersAttr(parameters.getDictionary(op.getContext()));

  // The input and the first states. The runtime still has the weights in cuDNN's layout.
  SmallVector<Value> inputs = op.getInputs().take_front(op.getNumResults());
  inputs.push_back(op.getResult(0));
  for (Value result : op.getResults())
    inputs.push_back(backward.getOrZeros(result));
  auto gradients = LibraryCallOp::create(graph.builder, graph.location, op.getInputs().getTypes(),
                                         Routine::RnnGradient, inputs, op.getParameters(), nullptr);
  for (auto [input, gradient] : llvm::zip_equal(op.getInputs(), gradients.getResults()))
    if (backward.needs(input))
      backward.add(input, gradient);
  return success();
}

} // namespace

static const RegisterGradient<LibraryCallOp, propagateCall> libraryCallGradient;

} // namespace dropforge
