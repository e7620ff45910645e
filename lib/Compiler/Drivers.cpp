#include "lib/Compiler/Drivers.h"

#include "dropforge/Compiler.h"
#include "lld/Common/Driver.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

LLD_HAS_DRIVER(elf)

namespace dropforge {

int runOptDriver(int argc, char **argv) {
  constexpr const char *overview = R"(Run Dropforge's passes on MLIR text.

Examples:
  dropforge-compile model.onnx --emit=import -o import.mlir
  dropforge-opt import.mlir --df-eliminate-dropout
  dropforge-opt import.mlir --df-inference-pipeline -o graph.mlir
)";
  llvm::cl::SetVersionPrinter(
      [](llvm::raw_ostream &os) { os << "dropforge-opt " DROPFORGE_VERSION "\n"; });
  mlir::DialectRegistry registry;
  registerDialects(registry);
  registerPasses();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, overview, registry));
}

int runLinkDriver(int argc, char **argv) {
  std::vector<const char *> arguments(argv, argv + argc);
  arguments.front() = "ld.lld";
  return lld::lldMain(arguments, llvm::outs(), llvm::errs(), {{lld::Gnu, &lld::elf::link}}).retCode;
}

} // namespace dropforge
