#include "lib/Compiler/Frontend.h"

#include "dropforge/IR/Ops/Random.h"
#include "lib/Compiler/VerifyModel.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

namespace dropforge {
namespace {

LogicalResult checkTrainingOptions(Location nowhere, const ImportOptions &options) {
  bool hasDetails = !options.optimizer.empty() || options.classAxis || !options.train.empty() ||
                    !options.freeze.empty() || !options.lossReduction.empty();
  if (hasDetails && options.loss.empty())
    return emitError(
        nowhere, "--optimizer, --class-axis, --loss-reduction, --train and --freeze need a --loss");
  if (!options.loss.empty() && options.mode != ModeOption::Training)
    return emitError(nowhere, "--loss needs --mode=training");
  return success();
}

bool hasLiveDropout(ModuleOp module) {
  auto findActive = [](DropoutOp op) {
    return op.isActive(Mode::Inference) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return module.walk(findActive).wasInterrupted();
}

/// A file of IR keeps the mode recorded in it, and is past the point where most options apply.
LogicalResult applyOptions(ModuleOp module, const ImportOptions &options) {
  Location nowhere = UnknownLoc::get(module.getContext());
  if (!options.dims.empty() || !options.shapes.empty() || !options.constants.empty() ||
      options.fixDefaults || options.batchNorm != BatchNormOption::ByMode ||
      !options.weights.empty() || !options.loss.empty())
    return emitError(nowhere, "--dim, --shape, --constant, --fix-defaults, --batch-norm, --weights "
                              "and --loss apply only to ONNX files");
  Mode mode = getMode(module).value_or(Mode::Inference);
  if (options.mode != ModeOption::Auto &&
      (options.mode == ModeOption::Training) != (mode == Mode::Training))
    return emitError(nowhere) << "the file records the mode " << stringifyMode(mode)
                              << ", which --mode cannot change; import the ONNX model again";
  if (options.dropoutAlways)
    module.walk([](DropoutOp dropout) { dropout.setMode(DropoutMode::Always); });
  else if (options.mode == ModeOption::Inference && hasLiveDropout(module))
    emitWarning(nowhere,
                "a dropout whose own mode is 'always' stays active under --mode=inference");
  return success();
}

OwningOpRef<ModuleOp> parseModel(MLIRContext &context, StringRef contents, StringRef name,
                                 const ImportOptions &options) {
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(contents.str(), &context, name);
  if (!module || failed(verifyModel(*module)) || failed(applyOptions(*module, options)))
    return nullptr;
  return module;
}

/// A source's bytes, and what its name says about them.
struct OpenSource {
  static FailureOr<OpenSource> open(MLIRContext &context, const Source &source) {
    OpenSource opened;
    if (!source.contents) {
      if (llvm::sys::fs::is_directory(source.path))
        return emitError(UnknownLoc::get(&context),
                         "this is a folder, not a model; name the .onnx file in it");
      auto file = llvm::MemoryBuffer::getFile(source.path, /*IsText=*/false,
                                              /*RequiresNullTerminator=*/false);
      if (!file)
        return emitError(UnknownLoc::get(&context), file.getError().message());
      opened.file = std::move(*file);
      opened.onnx.folder = llvm::sys::path::parent_path(source.path);
    }
    opened.onnx.contents = source.contents ? StringRef(*source.contents) : opened.file->getBuffer();
    std::string extension = llvm::sys::path::extension(source.path).lower();
    opened.isMlir = extension == ".mlir";
    if (opened.isMlir || extension == ".onnxtxt") {
      opened.onnx.syntax = OnnxSyntax::Text;
      opened.onnx.contents.consume_front(
          "\xef\xbb\xbf"); // The byte-order mark that Windows editors add.
    }
    return opened;
  }

  std::unique_ptr<llvm::MemoryBuffer> file;
  OnnxSource onnx = {"", OnnxSyntax::Binary, std::nullopt};
  bool isMlir = false;
};

} // namespace

OwningOpRef<ModuleOp> readModel(MLIRContext &context, const Source &source,
                                const ImportOptions &options, ModelNotes &notes) {
  context.loadDialect<DropforgeDialect, func::FuncDialect>();
  Location nowhere = UnknownLoc::get(&context);
  if (failed(checkTrainingOptions(nowhere, options)))
    return nullptr;
  FailureOr<OpenSource> opened = OpenSource::open(context, source);
  if (failed(opened))
    return nullptr;
  OwningOpRef<ModuleOp> module =
      opened->isMlir ? parseModel(context, opened->onnx.contents, source.path, options)
                     : importOnnx(context, opened->onnx, options, notes);
  if (module && options.dropoutAlways && !hasLiveDropout(*module))
    emitWarning(nowhere,
                "--dropout=always has no effect, since the file has no dropout left: exporting in "
                "eval mode removes it, so export the model in training mode");
  return module;
}

LogicalResult writeOnnx(MLIRContext &context, const Source &source, const ImportOptions &options,
                        ModelNotes &notes, raw_ostream &os) {
  Location nowhere = UnknownLoc::get(&context);
  if (options.dropoutAlways || options.batchNorm == BatchNormOption::Batch)
    return emitError(nowhere,
                     "--emit=onnx writes the model with dropout off and with running statistics, "
                     "so it cannot take --dropout=always or --batch-norm=batch");
  FailureOr<OpenSource> opened = OpenSource::open(context, source);
  if (failed(opened))
    return failure();
  if (opened->isMlir)
    return emitError(nowhere, "--emit=onnx applies only to ONNX files");
  return writeInferenceOnnx(context, opened->onnx, options, notes, os);
}

} // namespace dropforge
