// The stages of a compilation, in order.

#include "dropforge/Compiler.h"

#include "dropforge/Codegen/Backend.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/Passes/Passes.h"
#include "lib/Compiler/Frontend.h"
#include "lib/Compiler/Report.h"
#include "lib/Support/PendingFile.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/raw_os_ostream.h"

#include <fstream>

namespace dropforge {
namespace {

llvm::Expected<Machine> findMachine(const CompileOptions &options) {
  if (options.target == TargetOption::Cuda) {
    if (!options.tilesFor.empty())
      return llvm::createStringError("--tiles-for applies only to --target=cpu");
    return Machine::findForGpu(options.gpuArchitecture, options.triple, options.cpu);
  }
  if (!options.gpuArchitecture.empty() || options.tf32 || options.emit == Emit::Ptx)
    return llvm::createStringError("--gpu-arch, --tf32 and --emit=ptx need --target=cuda");
  llvm::Expected<Machine> machine = Machine::find(options.triple, options.cpu);
  if (!machine || options.tilesFor.empty())
    return machine;
  llvm::Expected<Machine> other = Machine::find(options.triple, options.tilesFor);
  if (!other)
    return other;
  machine->target = other->target;
  return machine;
}

LogicalResult refuseGpuOps(ModuleOp module) {
  auto visit = [](Operation *op) -> WalkResult {
    if (isa<CallOp, RecurrentOp>(op))
      return op->emitOpError("is for a GPU's library, so it needs --target=cuda");
    return success();
  };
  return failure(module.walk(visit).wasInterrupted());
}

/// Folding copies weights, so the originals are freed as soon as a pass has made them dead.
struct WeightReleaser : PassInstrumentation {
  void runAfterPass(Pass *, Operation *op) override {
    releaseUnusedWeights(isa<ModuleOp>(op) ? op : op->getParentOp());
  }
};

class Compilation {
public:
  Compilation(const Source &source, const CompileOptions &options)
      : source(source), options(options) {
    DialectRegistry registry;
    registerCodegenDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
    context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) { record(diagnostic); });
  }

  /// Text goes to `text`, and a module to `modulePath`.
  CompileResult run(std::ostream &text, StringRef modulePath) {
    llvm::raw_os_ostream os(text);
    if (succeeded(runStages(os, modulePath)))
      result.report = report.str();
    else if (result.error.empty())
      result.error = printable(source.path) + ": the compilation failed";
    return result;
  }

private:
  LogicalResult runStages(raw_ostream &text, StringRef modulePath) {
    if (options.emit == Emit::Onnx)
      return writeOnnx(context, source, options, text);
    llvm::Expected<Machine> machine = findMachine(options);
    if (!machine)
      return check(machine.takeError());
    OwningOpRef<ModuleOp> module = readModel(context, source, options);
    if (!module)
      return failure();
    Mode mode = getMode(*module).value_or(Mode::Inference);
    report.addImport(*module, mode, *machine);
    report.endStage("import");
    if (options.emit == Emit::Import)
      return print(*module, text);

    if (!machine->target.isGpu && failed(refuseGpuOps(*module)))
      return failure();
    if (failed(runGraphPasses(*module, mode, machine->target)))
      return failure();
    if (options.emit == Emit::Graph)
      return print(*module, text);

    std::optional<Program> program = lower(*module, mode, machine->target);
    if (!program)
      return failure();
    if (machine->target.isGpu) {
      program->gpuArchitecture = machine->gpu;
      if (failed(check(extractPtx(*module, machine->gpu).moveInto(program->ptx))))
        return failure();
      report.endStage("PTX");
    }
    if (options.emit == Emit::Ptx) {
      text << program->ptx;
      return success();
    }
    if (options.emit == Emit::LLVM)
      return check(printLLVM(*module, *program, *machine, text));

    llvm::Expected<std::vector<ObjectFile>> objects = compileObjects(*module, *program, *machine);
    if (!objects)
      return check(objects.takeError());
    report.endStage("LLVM");
    if (failed(check(linkModule(*objects, program->weights, *machine, modulePath))))
      return failure();
    report.endStage("link");
    return success();
  }

  LogicalResult runGraphPasses(ModuleOp module, Mode mode, Target target) {
    PassManager passes(&context);
    passes.addInstrumentation(report.watchPasses());
    passes.addInstrumentation(std::make_unique<WeightReleaser>());
    buildGraphPipeline(passes, {target, options.prepack, options.reuseBuffers, options.fuseDropout,
                                options.cudnnDropout, options.tf32, options.optimize});
    // The instrumentation looks at all functions, so they must take turns.
    context.disableMultithreading();
    LogicalResult outcome = passes.run(module);
    context.enableMultithreading();
    if (failed(outcome))
      return failure();
    report.addGraph(module, mode);
    report.endStage("graph");
    return success();
  }

  std::optional<Program> lower(ModuleOp module, Mode mode, Target target) {
    std::vector<std::string> resources = listResources(module, mode);
    PassManager generation(&context), lowering(&context);
    generation.addPass(createOutlineKernels());
    generation.addPass(createGenerateKernels(
        {target.vectorBytes, target.vectorRegisters, target.cacheBytes, target.isGpu}));
    if (failed(generation.run(module)))
      return std::nullopt;
    Program program(mode, resources, module);
    report.addProgram(program);

    lowering.addPass(createLowerHost({target.isGpu}));
    buildLowerToLLVMPipeline(lowering);
    // These are MLIR's own conversions, and verifying after each would double their time.
    lowering.enableVerifier(false);
    if (failed(lowering.run(module)))
      return std::nullopt;
    report.endStage("kernels");
    return program;
  }

  static LogicalResult print(ModuleOp module, raw_ostream &text) {
    module.print(text);
    text << '\n';
    return success();
  }

  LogicalResult check(llvm::Error error) {
    if (!error)
      return success();
    return emitError(UnknownLoc::get(&context), llvm::toString(std::move(error)));
  }

  void record(Diagnostic &diagnostic) {
    Location location = diagnostic.getLocation();
    std::string message = withLocation(location, diagnostic.str());
    if (!isa<FileLineColLoc>(location))
      message.insert(0, printable(source.path) + ": ");
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
      result.warnings.push_back(message);
    else if (result.error.empty())
      result.error = message;
  }

  const Source &source;
  const CompileOptions &options;
  MLIRContext context;
  Report report;
  CompileResult result;
};

CompileResult refuse(std::string message) {
  CompileResult result;
  result.error = std::move(message);
  return result;
}

} // namespace

CompileResult compile(const Source &source, const std::string &outputPath,
                      const CompileOptions &options) {
  try {
    if (std::error_code ignored;
        !source.contents && std::filesystem::equivalent(source.path, outputPath, ignored))
      return refuse(printable(outputPath) + ": the output would overwrite the model");
    if (std::error_code ignored; std::filesystem::equivalent(options.weights, outputPath, ignored))
      return refuse(printable(outputPath) + ": the output would overwrite the weights");
    PendingFile file(outputPath);
    std::ofstream text(file.getPath(), std::ios::binary);
    CompileResult result = Compilation(source, options).run(text, file.getPath().string());
    text.close();
    if (result.succeeded())
      file.commit(/*isComplete=*/text.good());
    return result;
  } catch (const std::system_error &error) {
    return refuse(error.what());
  }
}

CompileResult compile(const Source &source, std::ostream &output, const CompileOptions &options) {
  if (options.emit == Emit::Module)
    return refuse("a module needs a file to be written to");
  return Compilation(source, options).run(output, "");
}

} // namespace dropforge
