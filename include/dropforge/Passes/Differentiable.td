// The interface of reverse-mode differentiation. The rules in passes/Training/Gradients
// attach its models.

include "mlir/IR/Interfaces.td"

def DF_DifferentiableOpInterface : OpInterface<"DifferentiableOpInterface"> {
  let cppNamespace = "::dropforge";
  let description = "An op that has a gradient.";
  let methods = [InterfaceMethod<"Sends its results' gradients on to the operands that need one.",
                                 "::llvm::LogicalResult", "propagate",
                                 (ins "::dropforge::Backpropagation &":$backward)>];
}
