#include "lib/Compiler/Drivers.h"

#include "dropforge/Compiler.h"
#include "dropforge/IR/PassStatistics.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ToolOutputFile.h"

#include <mutex>

#include <unistd.h>

namespace dropforge {

/// Runs `MlirOptMain`, and prints the passes' statistics, which a release build of MLIR leaves out.
static LogicalResult runOptWithStatistics(StringRef inputPath, StringRef outputPath,
                                          DialectRegistry &registry) {
  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = mlir::openInputFile(inputPath, &error);
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? mlir::openOutputFile(outputPath, &error) : nullptr;
  if (!output) {
    llvm::errs() << error << '\n';
    return failure();
  }
  PassStatistics statistics;
  mlir::MlirOptMainConfig flags = mlir::MlirOptMainConfig::createFromCLOptions(), config = flags;
  config.setPassPipelineSetupFn([&](mlir::PassManager &manager) {
    manager.addInstrumentation(statistics.createCollector());
    return flags.setupPassPipeline(manager);
  });
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return failure();
  output->keep();
  statistics.print(llvm::errs());
  return success();
}

int runOptDriver(int argc, char **argv, const char *overview) {
  llvm::cl::SetVersionPrinter(
      [](llvm::raw_ostream &os) { os << "dropforge-opt " DROPFORGE_VERSION "\n"; });
  mlir::DialectRegistry registry;
  registerDialects(registry);
  registerPasses();
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  auto [input, output] = registerAndParseCLIOptions(argc, argv, overview, registry);
  if (llvm::cl::getRegisteredOptions().lookup("mlir-pass-statistics")->getNumOccurrences() > 0)
    return mlir::asMainReturnCode(runOptWithStatistics(input, output, registry));
  return mlir::asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));
}

void exitOnFatalErrors() {
  static constexpr auto quit = [](std::string_view reason) {
    // Several threads may fail at once. The lock is never released, so only the first one prints.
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
