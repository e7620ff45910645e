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

OwningOpRef<ModuleOp> parseModel(MLIRContext &context, StringRef contents, StringRef name,
                                 const ImportOptions &options) {
  if (!options.dims.empty() || !options.shapes.empty() || !options.constants.empty() ||
      options.fixDefaults) {
    emitError(UnknownLoc::get(&context),
              "--dim, --shape, --constant and --fix-defaults apply only to ONNX files");
    return nullptr;
  }
  OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(contents.str(), &context, name);
  if (!module || failed(verifyModel(*module)))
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
  StringRef extension = llvm::sys::path::extension(source.path);
  bool isText = extension == ".mlir" || extension == ".onnxtxt";
  if (isText)
    contents.consume_front("\xef\xbb\xbf"); // The byte-order mark that Windows editors add.
  if (extension == ".mlir")
    return parseModel(context, contents, source.path, options);
  return importOnnx(context, contents, isText ? OnnxSyntax::Text : OnnxSyntax::Binary, folder,
                    options);
}

} // namespace dropforge
