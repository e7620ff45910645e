// An MLIR tool that knows Dropforge's dialect and passes, and --fast-gelu.

#include "FastGelu.h"

#include <dropforge/Compiler.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  dropforge::registerDialects(registry);
  dropforge::registerPasses();
  mlir::registerPass(createFastGelu);
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "A custom driver\n", registry));
}
