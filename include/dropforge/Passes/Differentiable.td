// The interface of reverse-mode differentiation. Its models are attached from outside the dialect,
// so that an inference-only build has none.

include "mlir/IR/Interfaces.td"

def DF_DifferentiableOpInterface : OpInterface<"DifferentiableOpInterface"> {
  let cppNamespace = "::dropforge";
  let description = "An op that has a gradient.";
  let methods = [InterfaceMethod<"Sends its results' gradients on to the operands that need one.",
                                 "::llvm::LogicalResult", "propagate",
                                 (ins "::dropforge::Backpropagation &":$backward)>];
}
