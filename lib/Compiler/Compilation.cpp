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
#include "lib/Compiler/SharedWeights.h"
#include "lib/Compiler/Targets.h"
#include "lib/Compiler/VerifyModel.h"
#include "lib/Support/OnnxFile.h"
#include "mlir/Pass/PassManager.h"
#include "passes/Phases.h"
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

/// Makes `module` refer to the `stored` weights and to those of the module `next`, so that
/// `WeightReleaser` leaves them for the CPUs that follow.
void keepWeights(ModuleOp module, ArrayRef<ElementsAttr> stored, ModuleOp next) {
  SmallVector<Attribute> kept(stored.begin(), stored.end());
  if (next)
    next.walk([&](Operation *op) {
      op->getAttrDictionary().walk(
          [&](DenseResourceElementsAttr weight) { kept.push_back(weight); });
    });
  if (!kept.empty())
    module->setAttr("df.kept_weights", ArrayAttr::get(module.getContext(), kept));
}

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
    if (failed(check(findTargets(options).moveInto(targets), DiagnosticCode::InvalidOption)))
      return failure();
    OwningOpRef<ModuleOp> module = onlyNode ? readNode(context, source, *onlyNode, options)
                                            : readModel(context, source, options, notes);
    if (!module)
      return failure();
    if (options.quantize != QuantizeOption::None)
      dropExport(*module);
    Target &first = targets.front();
    // cuDNN has bfloat16 convolutions from sm_80 on. For sm_75 they are widened, which is slower.
    if (first.isGpu() && options.gpuArchitecture.empty() &&
        (convolvesBfloat16(*module) || options.precision == PrecisionOption::Bfloat16))
      first.gpuArchitecture = "sm_80";
    mode = getMode(*module).value_or(Mode::Inference);
    report.addImport(*module, mode, first);
    report.addFrozen(notes.frozen);
    if (options.emit == Emit::Import)
      return print(*module, text);

    beginStage("graph");
    if (options.remarks)
      (*module)->setAttr(remarksAttrName, mlir::UnitAttr::get(&context));
    setTarget(*module, chooseCommonTarget(targets));
    if ((!first.isGpu() && failed(refuseGpuOps(*module))) ||
        failed(runGraphPhase(*module, GraphPhase::Model, /*isReported=*/true)))
      return failure();

    // Each CPU but the last takes a copy of the graph, which shares the weights' bytes.
    for (const Target &target : targets) {
      OwningOpRef<ModuleOp> own = &target == &targets.back() ? module.release() : module->clone();
      keepWeights(*own, weights.getStored(), module.get());
      if (failed(compileFor(target, *own, text, native)))
        return failure();
    }
    return success();
  }

  /// Runs the stages that depend on the target. The last target links the code of all.
  LogicalResult compileFor(const Target &target, ModuleOp module, raw_ostream &text,
                           const NativeOutput &native) {
    // The report, the remarks and the statistics describe the first target.
    bool isFirst = &target == &targets.front();
    if (!isFirst) {
      beginStage("graph");
      module->removeAttr(remarksAttrName);
    }
    setTarget(module, target);
    if (failed(runGraphPhase(module, GraphPhase::Algorithms, isFirst)))
      return failure();
    if (targets.size() > 1)
      weights.survey(module);
    if (failed(runGraphPhase(module, GraphPhase::Kernels, isFirst)))
      return failure();
    if (onlyNode)
      return success();
    if (isFirst)
      report.addGraph(module, mode);
    if (options.emit == Emit::Graph) {
      module->removeAttr(remarksAttrName); // Asking for remarks must not change the output.
      return print(module, text);
    }
    if (options.emit == Emit::Dot) {
      drawGraph(module, text);
      return success();
    }

    beginStage("kernels");
    std::optional<Program> program = lower(module, isFirst);
    return program ? generateCode(module, *program, target, text, native) : failure();
  }

  LogicalResult generateCode(ModuleOp module, Program &program, const Target &target,
                             raw_ostream &text, const NativeOutput &native) {
    program.metadata = notes.metadata;
    program.symbol = native.symbol;
    if (targets.size() > 1)
      for (const Target &variant : targets)
        program.cpuVariants.push_back({variant.cpu, getFeatureBits(variant)});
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
    llvm::Expected<std::vector<ObjectFile>> own = compileObjects(module, program, target);
    if (!own)
      return check(own.takeError());
    std::ranges::move(*own, std::back_inserter(objects));
    if (&target != &targets.back())
      return success();

    beginStage("link");
    if (options.emit == Emit::Object)
      result.header = generateHeader(program);
    return check(linkModule(objects, program, target, native.path));
  }

  LogicalResult runGraphPhase(ModuleOp module, GraphPhase phase, bool isReported) {
    auto extend = [&](PipelinePoint point, OpPassManager &manager) {
      size_t before = manager.size();
      if (hooks.addPasses)
        hooks.addPasses(point, manager);
      if (manager.size() > before)
        manager.addPass(std::make_unique<CheckModel>());
    };
    mlir::PassManager passes(&context, ModuleOp::getOperationName(),
                             OpPassManager::Nesting::Implicit);
    if (isReported) {
      passes.addInstrumentation(report.watchPasses());
      passes.addInstrumentation(statistics.createCollector());
    }
    passes.addInstrumentation(std::make_unique<WeightReleaser>());
    buildGraphPhase(passes, phase, getTarget(module),
                    {options.prepack, options.reuseBuffers, options.fuseDropout,
                     options.cudnnDropout, options.tf32, options.optimize, options.recompute,
                     options.quantize, options.precision, extend});
    // The instrumentations walk the whole module, so passes must not run on functions in parallel.
    context.disableMultithreading();
    LogicalResult outcome = passes.run(module);
    context.enableMultithreading();
    return outcome;
  }

  std::optional<Program> lower(ModuleOp module, bool isReported) {
    std::vector<std::string> resources = listResources(module, mode);
    mlir::PassManager generation(&context), lowering(&context);
    if (isReported)
      generation.addInstrumentation(statistics.createCollector());
    generation.addPass(createOutlineKernels());
    generation.addPass(createGenerateKernels());
    if (failed(generation.run(module)))
      return std::nullopt;
    Program program(mode, resources, weights.add(module), module);
    if (isReported)
      report.addProgram(program, module);
    else
      report.addCpu(program, getTarget(module));

    lowering.addPass(createLowerHost({options.guardPages}, program.weights));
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
  std::vector<Target> targets;
  Mode mode = Mode::Inference;
  SharedWeights weights;
  std::vector<ObjectFile> objects; ///< The code of all targets so far.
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
