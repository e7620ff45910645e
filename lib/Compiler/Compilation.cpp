#include "lib/Compiler/Compilation.h"

#include "dropforge/Codegen/Backend.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/IR/PassStatistics.h"
#include "dropforge/Passes/Passes.h"
#include "lib/Compiler/CheckOptions.h"
#include "lib/Compiler/Drawing.h"
#include "lib/Compiler/Frontend.h"
#include "lib/Compiler/Messages.h"
#include "lib/Compiler/Report.h"
#include "lib/Compiler/VerifyModel.h"
#include "lib/Support/OnnxFile.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/raw_os_ostream.h"

#include <sstream>

namespace dropforge {
namespace {

bool convolvesBfloat16(ModuleOp module) {
  auto visit = [](Operation *op) {
    return isa<ConvOp, ConvTransposeOp>(op) && getElementType(op->getResult(0)).isBF16()
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return module.walk(visit).wasInterrupted();
}

/// The CPU or GPU that the options ask for.
llvm::Expected<Target> findTarget(const CompileOptions &options) {
  if (options.target == TargetOption::Cuda)
    return findGpuTarget(options.gpuArchitecture, options.triple, options.cpu);
  llvm::Expected<Target> target = findCpuTarget(options.triple, options.cpu);
  if (!target || options.tilesFor.empty())
    return target;
  llvm::Expected<Target> other =
      findCpuTarget(findPlatform(options.tilesFor, options.triple), options.tilesFor);
  if (!other)
    return other;
  // The instruction sets stay this CPU's, so that the code runs here.
  other->triple = target->triple;
  other->cpu = target->cpu;
  other->features = target->features;
  return other;
}

/// A `.mlir` source may come from a compilation for a GPU, and hold ops that a CPU cannot run.
LogicalResult refuseGpuOps(ModuleOp module) {
  auto visit = [](Operation *op) -> WalkResult {
    if (isa<LibraryCallOp>(op))
      return op->emitOpError("is for a GPU's library, so it needs ")
             << DiagnosticCode::InvalidOption << FixIt(OptionId::target, "cuda");
    return success();
  };
  return failure(module.walk(visit).wasInterrupted());
}

/// Removes what a training module has only for its ONNX export. One whose weights are quantised
/// would need their floats for that.
void dropExport(ModuleOp module) {
  if (TrainingOp training = findTraining(module))
    training.removeOnnxAttr();
  for (FrozenOp frozen : llvm::make_early_inc_range(module.getOps<FrozenOp>()))
    if (!frozen.getReplaced())
      frozen.erase();
}

/// Frees the weights that a pass has made dead. Folding and prepacking copy weights, so without
/// this the compiler would hold several copies of a large model.
struct WeightReleaser : PassInstrumentation {
  void runAfterPass(Pass *, Operation *op) override {
    releaseUnusedWeights(isa<ModuleOp>(op) ? op : op->getParentOp());
  }
};

/// Runs `verifyModel` after a caller's own passes, since the later passes rely on its rules.
struct CheckModel : PassWrapper<CheckModel, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CheckModel)
  void runOnOperation() override {
    if (failed(verifyModel(getOperation())))
      signalPassFailure();
  }
};

/// The state of one call of `runStages`.
class Compilation {
public:
  Compilation(const Source &source, const CompileOptions &options, const Hooks &hooks,
              std::optional<size_t> onlyNode = std::nullopt)
      : source(source), options(options), hooks(hooks), onlyNode(onlyNode) {
    DialectRegistry registry;
    registerDialects(registry);
    if (hooks.addDialects)
      hooks.addDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
    collectMessages(context, source.path, hooks, result);
  }

  CompileResult run(std::ostream &stream, const NativeOutput &native) {
    llvm::raw_os_ostream os(stream);
    if (succeeded(options.emit == Emit::Onnx ? emitOnnx(stream, native.path)
                                             : runStages(os, native)) &&
        result.succeeded())
      result.report = report.finish();
    else if (result.succeeded())
      emitError(UnknownLoc::get(&context), "the compilation failed");
    if (llvm::raw_string_ostream table(result.statistics); options.statistics)
      statistics.print(table);
    result.externalFiles = notes.externalFiles;
    return result;
  }

private:
  /// Writes to `path` unless that is empty, since only a file can have external data beside it.
  LogicalResult emitOnnx(std::ostream &stream, const std::string &path) {
    beginStage("import");
    if (failed(checkOptions(UnknownLoc::get(&context), options)))
      return failure();
    return writeOnnx(context, source, options, notes, [&](const OnnxFile &file) {
      if (path.empty())
        return file.write(stream);
      refuseToOverwriteData(source, notes.externalFiles, path);
      file.save(path, notes.externalFiles);
    });
  }

  LogicalResult runStages(raw_ostream &text, const NativeOutput &native) {
    beginStage("import");
    if (failed(checkOptions(UnknownLoc::get(&context), options)))
      return failure();
    llvm::Expected<Target> target = findTarget(options);
    if (!target)
      return check(target.takeError(), DiagnosticCode::InvalidOption);
    OwningOpRef<ModuleOp> module = onlyNode ? readNode(context, source, *onlyNode, options)
                                            : readModel(context, source, options, notes);
    if (!module)
      return failure();
    if (options.quantize != QuantizeOption::None)
      dropExport(*module);
    // cuDNN has bfloat16 convolutions from sm_80 on. For sm_75 they are widened, which is slower.
    if (target->isGpu() && options.gpuArchitecture.empty() &&
        (convolvesBfloat16(*module) || options.precision == PrecisionOption::Bfloat16))
      target->gpuArchitecture = "sm_80";
    Mode mode = getMode(*module).value_or(Mode::Inference);
    report.addImport(*module, mode, *target);
    report.addFrozen(notes.frozen);
    if (options.emit == Emit::Import)
      return print(*module, text);

    beginStage("graph");
    if (options.remarks)
      (*module)->setAttr(remarksAttrName, mlir::UnitAttr::get(&context));
    setTarget(*module, *target);
    if (!target->isGpu() && failed(refuseGpuOps(*module)))
      return failure();
    if (failed(runGraphPasses(*module, mode)))
      return failure();
    if (onlyNode)
      return success();
    if (options.emit == Emit::Graph) {
      (*module)->removeAttr(remarksAttrName); // Asking for remarks must not change the output.
      return print(*module, text);
    }
    if (options.emit == Emit::Dot) {
      drawGraph(*module, text);
      return success();
    }

    beginStage("kernels");
    std::optional<Program> program = lower(*module, mode);
    return program ? generateCode(*module, *program, *target, text, native) : failure();
  }

  LogicalResult generateCode(ModuleOp module, Program &program, const Target &target,
                             raw_ostream &text, const NativeOutput &native) {
    program.metadata = notes.metadata;
    program.symbol = native.symbol;
    if (target.isGpu()) {
      beginStage("PTX");
      program.gpuArchitecture = target.gpuArchitecture;
      if (failed(check(extractPtx(module, target).moveInto(program.ptx))))
        return failure();
    }
    if (options.emit == Emit::Ptx) {
      text << program.ptx;
      return success();
    }

    beginStage("LLVM");
    if (options.emit == Emit::LLVM)
      return check(printLLVM(module, program, target, text));
    llvm::Expected<std::vector<ObjectFile>> objects = compileObjects(module, program, target);
    if (!objects)
      return check(objects.takeError());

    beginStage("link");
    if (options.emit == Emit::Object)
      result.header = generateHeader(program);
    return check(linkModule(*objects, program, target, native.path));
  }

  LogicalResult runGraphPasses(ModuleOp module, Mode mode) {
    auto extend = [&](PipelinePoint point, OpPassManager &manager) {
      size_t before = manager.size();
      if (hooks.addPasses)
        hooks.addPasses(point, manager);
      if (manager.size() > before)
        manager.addPass(std::make_unique<CheckModel>());
    };
    mlir::PassManager passes(&context, ModuleOp::getOperationName(),
                             OpPassManager::Nesting::Implicit);
    passes.addInstrumentation(report.watchPasses());
    passes.addInstrumentation(statistics.createCollector());
    passes.addInstrumentation(std::make_unique<WeightReleaser>());
    buildGraphPipeline(passes, getTarget(module),
                       {options.prepack, options.reuseBuffers, options.fuseDropout,
                        options.cudnnDropout, options.tf32, options.optimize, options.recompute,
                        options.quantize, options.precision, extend});
    // The instrumentations walk the whole module, so passes must not run on functions in parallel.
    context.disableMultithreading();
    LogicalResult outcome = passes.run(module);
    context.enableMultithreading();
    if (failed(outcome))
      return failure();
    report.addGraph(module, mode);
    return success();
  }

  std::optional<Program> lower(ModuleOp module, Mode mode) {
    std::vector<std::string> resources = listResources(module, mode);
    mlir::PassManager generation(&context), lowering(&context);
    generation.addInstrumentation(statistics.createCollector());
    generation.addPass(createOutlineKernels());
    generation.addPass(createGenerateKernels());
    if (failed(generation.run(module)))
      return std::nullopt;
    Program program(mode, resources, module);
    report.addProgram(program, module);

    lowering.addPass(createLowerHost({options.guardPages}));
    buildLowerToLLVMPipeline(lowering);
    // These are MLIR's own conversions, and verifying after each would double their time.
    lowering.enableVerifier(false);
    if (failed(lowering.run(module)))
      return std::nullopt;
    return program;
  }

  static LogicalResult print(ModuleOp module, raw_ostream &text) {
    module.print(text);
    text << '\n';
    return success();
  }

  /// Reports an error of LLVM's as a diagnostic.
  LogicalResult check(llvm::Error error, DiagnosticCode code = DiagnosticCode::Other) {
    if (!error)
      return success();
    return emitError(UnknownLoc::get(&context)) << code << llvm::toString(std::move(error));
  }

  void beginStage(StringRef name) {
    report.beginStage(name);
    if (hooks.onStage)
      hooks.onStage(name);
  }

  const Source &source;
  const CompileOptions &options;
  const Hooks &hooks;
  /// The position of the node to compile alone, for `runStagesOnNode`.
  std::optional<size_t> onlyNode;
  ModelNotes notes;
  MLIRContext context;
  Report report;
  PassStatistics statistics;
  CompileResult result;
};

} // namespace

void refuseToOverwrite(const std::filesystem::path &input, const std::filesystem::path &output,
                       const char *what) {
  if (std::error_code ignored; std::filesystem::equivalent(input, output, ignored))
    throw std::runtime_error(output.string() + ": the output would overwrite the " + what);
}

void refuseToOverwriteData(const Source &source, std::span<const std::string> externalFiles,
                           const std::filesystem::path &output) {
  for (const std::string &name : externalFiles)
    refuseToOverwrite(std::filesystem::path(source.path).parent_path() / name, output,
                      "model's weights");
}

CompileResult runStages(const Source &source, const CompileOptions &options, const Hooks &hooks,
                        std::ostream &stream, const NativeOutput &native) {
  return Compilation(source, options, hooks).run(stream, native);
}

CompileResult runStagesOnNode(const Source &source, size_t position,
                              const CompileOptions &options) {
  Hooks hooks;
  std::ostringstream unused;
  return Compilation(source, options, hooks, position).run(unused, {});
}

} // namespace dropforge
