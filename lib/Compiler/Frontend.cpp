#include "lib/Compiler/Frontend.h"

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Ops/Random.h"
#include "lib/Compiler/CheckOptions.h"
#include "lib/Compiler/VerifyModel.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

namespace dropforge {
namespace {

/// Whether any dropout of the module is active in `mode`.
bool hasActiveDropout(ModuleOp module, Mode mode) {
  auto findActive = [&](DropoutOp op) {
    return op.isActive(mode) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return module.walk(findActive).wasInterrupted();
}

/// Says so if the options ask for dropout, and the model has none. Many models train well without
/// it, so for training this is only a remark.
void reportMissingDropout(ModuleOp module, const ImportOptions &options) {
  bool isTraining =
      options.mode == ModeOption::Training && options.direction == DirectionOption::None;
  if ((!options.dropoutAlways && !isTraining) || hasActiveDropout(module, Mode::Training))
    return;
  Location nowhere = UnknownLoc::get(module.getContext());
  InFlightDiagnostic report = options.dropoutAlways ? emitWarning(nowhere) : emitRemark(nowhere);
  report << DiagnosticCode::OptionHasNoEffect;
  if (options.dropoutAlways)
    report << OptionSetting(OptionId::dropoutAlways, "always") << " has no effect, since ";
  report << "the file has no dropout left, as after an export in eval mode; add some with "
         << FixIt(OptionId::insertDropout) << ", or export the model in training mode";
}

/// Applies the options to a module that was parsed from MLIR text, which keeps its recorded mode.
LogicalResult applyOptions(ModuleOp module, const ImportOptions &options) {
  Location nowhere = UnknownLoc::get(module.getContext());
  if (failed(checkOptionsForMlir(nowhere, options, getMode(module).value_or(Mode::Inference))))
    return failure();
  if (options.dropoutAlways)
    module.walk([](DropoutOp dropout) { dropout.setMode(DropoutMode::Always); });
  else if (options.mode == ModeOption::Inference && hasActiveDropout(module, Mode::Inference))
    emitWarning(nowhere) << DiagnosticCode::ActiveInInference
                         << "a dropout whose own mode is 'always' stays active under "
                         << OptionSetting(OptionId::mode, "inference");
  return success();
}

OwningOpRef<ModuleOp> parseModel(MLIRContext &context, StringRef contents, StringRef name,
                                 const ImportOptions &options) {
  OwningOpRef<ModuleOp> module = mlir::parseSourceString<ModuleOp>(contents.str(), &context, name);
  if (!module || failed(verifyModel(*module)) || failed(applyOptions(*module, options)))
    return nullptr;
  return module;
}

/// A source's bytes, and the format that its suffix gives.
struct OpenSource {
  static FailureOr<OpenSource> open(MLIRContext &context, const Source &source) {
    OpenSource opened;
    if (!source.contents) {
      if (llvm::sys::fs::is_directory(source.path))
        return emitError(UnknownLoc::get(&context))
               << DiagnosticCode::FileError
               << "this is a folder, not a model; name the .onnx file in it";
      auto file = llvm::MemoryBuffer::getFile(source.path, /*IsText=*/false,
                                              /*RequiresNullTerminator=*/false);
      if (!file)
        return emitError(UnknownLoc::get(&context))
               << DiagnosticCode::FileError << file.getError().message();
      opened.file = std::move(*file);
      opened.onnx.folder = llvm::sys::path::parent_path(source.path);
    }
    opened.onnx.contents = source.contents ? StringRef(*source.contents) : opened.file->getBuffer();
    std::string extension = llvm::sys::path::extension(source.path).lower();
    opened.isMlir = extension == ".mlir";
    if (opened.isMlir || extension == ".onnxtxt") {
      opened.onnx.syntax = OnnxSyntax::Text;
      // Editors on Windows start a text file with a byte-order mark.
      opened.onnx.contents.consume_front("\xef\xbb\xbf");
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
  FailureOr<OpenSource> opened = OpenSource::open(context, source);
  if (failed(opened))
    return nullptr;
  OwningOpRef<ModuleOp> module =
      opened->isMlir ? parseModel(context, opened->onnx.contents, source.path, options)
                     : importOnnx(context, opened->onnx, options, notes);
  if (module)
    reportMissingDropout(*module, options);
  return module;
}

OwningOpRef<ModuleOp> readNode(MLIRContext &context, const Source &source, size_t position,
                               const ImportOptions &options) {
  FailureOr<OpenSource> opened = OpenSource::open(context, source);
  if (failed(opened))
    return nullptr;
  if (opened->isMlir) {
    emitError(UnknownLoc::get(&context))
        << DiagnosticCode::InvalidOption << "only an ONNX model has nodes to ask about";
    return nullptr;
  }
  return importOnnxNode(context, opened->onnx, position, options);
}

LogicalResult writeOnnx(MLIRContext &context, const Source &source, const ImportOptions &options,
                        ModelNotes &notes, OnnxWriter writer) {
  FailureOr<OpenSource> opened = OpenSource::open(context, source);
  if (failed(opened))
    return failure();
  if (opened->isMlir)
    return emitError(UnknownLoc::get(&context))
           << DiagnosticCode::InvalidOption << OptionSetting(OptionId::emit, "onnx")
           << " applies only to ONNX files";
  return writeInferenceOnnx(context, opened->onnx, options, notes, writer);
}

} // namespace dropforge
