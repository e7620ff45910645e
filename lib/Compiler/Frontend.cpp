#include "lib/Compiler/Frontend.h"

#include "dropforge/Onnx/Import.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

namespace dropforge {
namespace {

/// The rules that make valid IR a model, which the importer keeps by construction.
LogicalResult verifyModel(ModuleOp module) {
  FailureOr<func::FuncOp> main = getMain(module);
  if (failed(main) || failed(getMode(module)))
    return failure();
  for (Operation &op : *module.getBody())
    if (&op != *main)
      return op.emitOpError("cannot be compiled: a model holds only '@main'");

  SmallVector<Dim> symbols = getSymbols(*main);
  for (BlockArgument argument : main->getArguments()) {
    if (isa<KeyType>(argument.getType()) && argument == main->getArguments().back())
      continue;
    auto isPlain = [&](const Dim &dim) {
      return dim.isStatic() || llvm::is_contained(symbols, dim);
    };
    if (!isGraphTensor(argument.getType()) || !llvm::all_of(getShape(argument), isPlain))
      return emitError(argument.getLoc())
             << "an input must be a tensor whose sizes are numbers or symbols, but is "
             << argument.getType();
  }
  if (main->getNumResults() == 0 || !llvm::all_of(main->getResultTypes(), isGraphTensor))
    return main->emitError("a model must return one or more tensors");

  std::optional<std::string> unbound;
  auto checkDims = [&](ArrayRef<Dim> dims) {
    for (const Dim &dim : dims)
      dim.forEachVariable([&](const Atom &symbol) {
        if (!llvm::is_contained(symbols, Dim::symbol(symbol.name)))
          unbound = symbol.name;
      });
  };
  AttrTypeWalker walker;
  walker.addWalk([&](DimsAttr dims) { checkDims(dims.getDims()); });
  walker.addWalk([&](WindowAttr window) {
    checkDims(window.getLow());
    checkDims(window.getHigh());
  });
  auto verifyOp = [&](Operation *op) -> WalkResult {
    walker.walk(op->getAttrDictionary());
    for (Type type : op->getResultTypes())
      walker.walk(type);
    if (unbound)
      return op->emitOpError() << "uses the symbol " << quote(*unbound) << ", which no input has";
    if (!isa<func::ReturnOp>(op) && !isa<DropforgeDialect>(op->getDialect()))
      return op->emitOpError("is not in the df dialect");
    return isa<LaunchOp>(op) ? op->emitOpError("belongs to a later stage") : WalkResult::advance();
  };
  return failure(main->getBody().walk(verifyOp).wasInterrupted());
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
      options.fixDefaults || options.batchNorm != BatchNormOption::ByMode)
    return emitError(
        nowhere,
        "--dim, --shape, --constant, --fix-defaults and --batch-norm apply only to ONNX files");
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

} // namespace

OwningOpRef<ModuleOp> readModel(MLIRContext &context, const Source &source,
                                const ImportOptions &options) {
  context.loadDialect<DropforgeDialect, func::FuncDialect>();
  std::unique_ptr<llvm::MemoryBuffer> file;
  std::optional<StringRef> folder;
  if (!source.contents) {
    auto opened = llvm::MemoryBuffer::getFile(source.path, /*IsText=*/false,
                                              /*RequiresNullTerminator=*/false);
    if (!opened) {
      emitError(UnknownLoc::get(&context), opened.getError().message());
      return nullptr;
    }
    file = std::move(*opened);
    folder = llvm::sys::path::parent_path(source.path);
  }
  StringRef contents = source.contents ? StringRef(*source.contents) : file->getBuffer();
  std::string extension = llvm::sys::path::extension(source.path).lower();
  bool isText = extension == ".mlir" || extension == ".onnxtxt";
  if (isText)
    contents.consume_front("\xef\xbb\xbf"); // The byte-order mark that Windows editors add.
  OnnxSyntax syntax = isText ? OnnxSyntax::Text : OnnxSyntax::Binary;
  OwningOpRef<ModuleOp> module = extension == ".mlir"
                                     ? parseModel(context, contents, source.path, options)
                                     : importOnnx(context, contents, syntax, folder, options);
  if (module && options.dropoutAlways && !hasLiveDropout(*module))
    emitWarning(UnknownLoc::get(&context),
                "--dropout=always has no effect, since the file has no dropout left: exporting in "
                "eval mode removes it, so export the model in training mode");
  return module;
}

} // namespace dropforge
