// The entry points of Compiler.h. Each runs the stages, and delivers their output to a file, a
// stream or the runtime.

#include "dropforge/Compiler.h"

#include "dropforge/Codegen/Backend.h"
#include "dropforge/Codegen/Passes.h"
#include "dropforge/IR/Diagnostics.h"
#include "dropforge/Passes/Passes.h"
#include "lib/Cache/Cache.h"
#include "lib/Compiler/Compilation.h"
#include "lib/Compiler/Messages.h"
#include "lib/Support/PendingFile.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

#include <fstream>

#include <dlfcn.h>

namespace dropforge {
namespace {

namespace fs = std::filesystem;

/// Runs `action`, and reports an exception from it as the stages report their own errors. Only the
/// handling of files throws, unless memory runs out.
CompileResult reportExceptions(const Hooks &hooks, function_ref<CompileResult()> action) {
  try {
    return action();
  } catch (const std::bad_alloc &) {
    return makeFailure(hooks, DiagnosticCode::OutOfMemory, "out of memory");
  } catch (const std::exception &error) {
    return makeFailure(hooks, DiagnosticCode::FileError, printable(error.what()));
  }
}

/// The prefix of an object file's symbols. Empty for any other output.
std::string chooseSymbol(const CompileOptions &options, const fs::path &output) {
  if (options.emit != Emit::Object)
    return "";
  return options.symbol.empty() ? toIdentifier(output.stem().string()) : options.symbol;
}

/// The path of an object file's header. Throws if writing there would destroy a user's own file.
fs::path findHeaderPath(const fs::path &object) {
  fs::path header = fs::path(object).replace_extension(".h");
  if (header == object)
    throw std::runtime_error(object.string() +
                             ": the header needs this name, so end the object file's in .o");
  if (auto old = llvm::MemoryBuffer::getFile(header.string());
      old && !isGeneratedHeader((*old)->getBuffer()))
    throw std::runtime_error(header.string() +
                             ": the header would overwrite a file that Dropforge did not write");
  return header;
}

/// The folder of the library that holds this code.
fs::path findLibraryFolder() {
  static const char anchor = 0;
  Dl_info library = {};
  std::error_code ignored;
  return dladdr(&anchor, &library) ? fs::canonical(library.dli_fname, ignored).parent_path() : "";
}

/// Finds the output in the cache, or else calls `compile`. `symbol` is that of an object file.
cache::Outcome fetchOrCompile(const Source &source, const CompileOptions &options, Hooks hooks,
                              const std::optional<CacheOptions> &cacheOptions,
                              const std::string &symbol, const cache::CompileFunction &compile) {
  if (!hooks.spellOption)
    hooks.spellOption = spellAsField;
  // The key must have the symbol even if that comes from the output's name.
  std::optional<CompileOptions> named;
  if (options.emit == Emit::Object)
    named.emplace(options).symbol = symbol;
  return cache::Cache(cacheOptions, findLibraryFolder())
      .fetchOrCompile(source, named ? *named : options, hooks, compile);
}

/// Compiles to machine code, and passes its bytes to `consume`. The linker can only write a file,
/// so they go through a temporary one. Its folder is private, since the file holds the weights.
/// After a hit in the cache, the outcome has an entry instead.
cache::Outcome compileToBytes(const Source &source, const CompileOptions &options,
                              const Hooks &hooks, const std::optional<CacheOptions> &cache,
                              function_ref<void(StringRef)> consume) {
  std::string folder, path, symbol = chooseSymbol(options, "model");
  llvm::scope_exit removeFolder([&] {
    if (!path.empty())
      std::ignore = llvm::sys::fs::remove_directories(folder);
  });
  cache::Outcome outcome =
      fetchOrCompile(source, options, hooks, cache, symbol, [&](const Hooks &hooks) {
        folder = fs::temp_directory_path() / "dropforge-XXXXXX";
        if (!mkdtemp(folder.data()))
          throw std::system_error(errno, std::generic_category(), "cannot write " + folder);
        path = folder + "/module";
        std::ostringstream unused;
        return cache::Compiled{runStages(source, options, hooks, unused, {path, symbol}), path};
      });
  if (outcome.entry || !outcome.result.succeeded())
    return outcome;
  auto bytes = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                           /*RequiresNullTerminator=*/false);
  if (!bytes)
    throw std::system_error(bytes.getError(), path);
  consume((*bytes)->getBuffer());
  return outcome;
}

} // namespace

CompileResult compile(const Source &source, const std::string &outputPath,
                      const CompileOptions &options, const Hooks &hooks,
                      const std::optional<CacheOptions> &cache) {
  return reportExceptions(hooks, [&] {
    if (!source.contents)
      refuseToOverwrite(source.path, outputPath, "model");
    refuseToOverwrite(options.weights, outputPath, "weights");
    if (std::ostringstream unused; options.emit == Emit::Onnx)
      return runStages(source, options, hooks, unused, {outputPath, ""});
    std::optional<PendingFile> header;
    if (options.emit == Emit::Object)
      header.emplace(findHeaderPath(outputPath));
    PendingFile file(outputPath);
    std::string symbol = chooseSymbol(options, outputPath);
    auto [result,
          entry] = fetchOrCompile(source, options, hooks, cache, symbol, [&](const Hooks &hooks) {
      std::ofstream stream;
      // The linker creates its own file. Removing ours means that an interruption leaves no litter.
      if (isNative(options.emit))
        fs::remove(file.getPath());
      else
        stream.open(file.getPath(), std::ios::binary);
      CompileResult result = runStages(source, options, hooks, stream, {file.getPath(), symbol});
      if (stream.is_open())
        stream.close();
      file.finish(/*isComplete=*/stream.good() || !result.succeeded());
      return cache::Compiled{result, file.getPath()};
    });
    if (!result.succeeded())
      return result;
    refuseToOverwriteData(source, result.externalFiles, outputPath);
    if (entry)
      file.finish(/*isComplete=*/entry->copyPayload(file.getPath()));
    if (header) {
      header->write([&](std::ostream &os) { os << result.header; });
      header->commit();
    }
    file.commit();
    return result;
  });
}

CompileResult compile(const Source &source, std::ostream &output, const CompileOptions &options,
                      const Hooks &hooks, const std::optional<CacheOptions> &cache) {
  return reportExceptions(hooks, [&] {
    auto write = [&](std::string_view bytes) { output << bytes; };
    auto [result, entry] =
        isNative(options.emit)
            ? compileToBytes(source, options, hooks, cache, write)
            : cache::Outcome{runStages(source, options, hooks, output, {}), std::nullopt};
    if (entry)
      entry->writePayload(output);
    if (result.succeeded() && !output.flush())
      throw std::runtime_error("cannot write the output");
    return result;
  });
}

CompileResult compileAndLoad(const Source &source, const CompileOptions &options,
                             const Hooks &hooks, const std::optional<CacheOptions> &cache) {
  if (options.emit != Emit::Module)
    return makeFailure(hooks, DiagnosticCode::InvalidOption,
                       "only a module can be loaded, so `emit` must be Emit::Module");
  return reportExceptions(hooks, [&] {
    DfModule *module = nullptr;
    DfStatus status = DF_OK;
    DfError error;
    auto [result, entry] = compileToBytes(source, options, hooks, cache, [&](StringRef bytes) {
      status = df_module_load_memory(bytes.data(), bytes.size(), &module, &error);
    });
    if (entry)
      status = df_module_load(entry->getLoadPath().c_str(), &module, &error);
    // A module that was just compiled is valid, so unless resources ran out, the options named a
    // machine that this one is not.
    if (status != DF_OK)
      return makeFailure(hooks,
                         status == DF_OUT_OF_RESOURCES ? DiagnosticCode::Other
                                                       : DiagnosticCode::InvalidOption,
                         printable(error.message));
    if (module)
      result.module.reset(module, df_module_release);
    return result;
  });
}

NodeSupport queryNodeSupport(const Source &source, size_t position, CompileOptions options) {
  options.emit = Emit::Module;
  options.symbol.clear();
  options.prepack = false; // It would copy the weights, and it never refuses a node.
  CompileResult result =
      reportExceptions({}, [&] { return runStagesOnNode(source, position, options); });
  auto error = std::ranges::find(result.messages, Message::Error, &Message::severity);
  return {error == result.messages.end() ? std::nullopt : std::optional(*error)};
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<DropforgeDialect, func::FuncDialect>();
  registerCodegenDialects(registry);
}

void registerPasses() {
  [[maybe_unused]] static const bool registered = [] {
    registerGraphPassesAndPipelines();
    registerCodegenPassesAndPipelines();
    return true;
  }();
}

} // namespace dropforge
