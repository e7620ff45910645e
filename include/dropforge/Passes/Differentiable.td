// The op interface of reverse-mode automatic differentiation. The gradient rules in
// passes/Training/Gradients are its external models, so the dialect does not depend on them.

include "mlir/IR/Interfaces.td"

def DF_DifferentiableOpInterface : OpInterface<"DifferentiableOpInterface"> {
  let cppNamespace = "::dropforge";
  let description = "An op that has a gradient rule, which is its vector-Jacobian product.";
  let methods = [InterfaceMethod<
    "Builds the gradients of the operands that need one, from the gradients of the results.",
    "::llvm::LogicalResult", "propagate", (ins "::dropforge::Backpropagation &":$backward)>];
}
