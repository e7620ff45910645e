// What the graph passes' definitions share.

include "mlir/Pass/PassBase.td"

class DF_Pass<string name, string anchor = "::mlir::func::FuncOp"> : Pass<"df-" # name, anchor> {
  let dependentDialects = ["::dropforge::DropforgeDialect"];
}
