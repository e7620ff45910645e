// dropforge-opt: runs passes on MLIR text.

#include "dropforge/Codegen/Passes.h"
#include "dropforge/Passes/Passes.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry.insert<dropforge::DropforgeDialect, mlir::func::FuncDialect>();
  dropforge::registerCodegenDialects(registry);
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  dropforge::registerGraphPassesAndPipelines();
  dropforge::registerCodegenPassesAndPipelines();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Dropforge's pass driver\n", registry));
}
