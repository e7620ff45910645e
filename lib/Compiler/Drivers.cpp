#include "lib/Compiler/Drivers.h"

#include "dropforge/Compiler.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

#include <mutex>

#include <unistd.h>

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

void exitOnFatalErrors() {
  static constexpr auto quit = [](std::string_view reason) {
    static std::mutex firstToFail;
    firstToFail.lock();
    for (std::string_view part : {std::string_view("dropforge-compile: error: "), reason, {"\n"}})
      std::ignore = write(STDERR_FILENO, part.data(), part.size());
    _exit(1);
  };
  std::set_new_handler([] { quit("out of memory"); });
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { quit("out of memory"); });
  llvm::install_fatal_error_handler([](void *, const char *reason, bool) { quit(reason); });
}

} // namespace dropforge
