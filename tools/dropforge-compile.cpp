// dropforge-compile: compiles a model to a module. Most of its flags come from Options.def.

#include "dropforge/Compiler.h"
#include "lib/Compiler/Drivers.h"
#include "lib/Support/Arrays/ArrayFiles.h"
#include "tools/Check/Check.h"
#include "tools/Common/CommandLine.h"
#include "tools/Common/Flags.h"
#include "tools/Display/StageDisplay.h"

#include <iostream>

namespace dropforge {
namespace {

/// Reads sizes such as "1x3x224x224". An empty text is the shape of a scalar.
std::vector<int64_t> parseShape(const std::string &flag, const std::string &text) {
  std::vector<int64_t> shape;
  std::istringstream sizes(text.empty() ? text : text + "x");
  for (std::string size; std::getline(sizes, size, 'x');)
    shape.push_back(parseNumber<int64_t>(flag, size));
  return shape;
}

/// Adds the flag that sets one `field` of the compiler's options.
template <OptionKind Kind, typename Field>
CLI::Option *addFlag(CLI::App &app, const OptionInfo &info, Field &field) {
  using enum OptionKind;
  std::string flag = getFlag(info), help = info.help;
  if constexpr (Kind == Switch) {
    return app.add_flag_function(
        flag, [&](int64_t count) { field = (count > 0) != info.isOnByDefault(); }, help);
  } else if constexpr (Kind == Choice) {
    auto choose = [&, flag](const std::string &word) {
      if (!setChoice(info, field, word))
        refuseChoice(flag, word, info.getChoices());
    };
    return app.add_option_function<std::string>(flag, choose, help);
  } else if constexpr (Kind == Text || Kind == Integer || Kind == Real) {
    return app.add_option(flag, field, help);
  } else if constexpr (Kind == Path) {
    // An empty path, as from an unset shell variable, would silently mean no file.
    return app.add_option(flag, field, help)->check([](const std::string &path) {
      return path.empty() ? "expected a file" : "";
    });
  } else if constexpr (Kind == Array) {
    return app.add_option_function<std::string>(
        flag, [&](const std::string &path) { field = readArray(path, info.name); }, help);
  } else if constexpr (Kind == Globs) {
    return app.add_option(flag, field, help + " Repeatable.")->allow_extra_args(false);
  } else {
    auto assign = [&, flag](const std::string &name, const std::string &value) {
      if constexpr (Kind == Sizes)
        field[name] = parseNumber<int64_t>(flag, value);
      else if constexpr (Kind == Shapes)
        field[name] = parseShape(flag, value);
      else if constexpr (Kind == Reals)
        field[name] = parseReal(flag, value);
      else if constexpr (Kind == Names)
        field[name] = value;
      else
        field[name] = readArray(value, name);
    };
    return addAssignments(app, flag, help + " Repeatable.", assign);
  }
}

class CompileCommand {
public:
  explicit CompileCommand(CLI::App &app) {
    app.description("Compile an ONNX model to a native module.");
    app.footer(R"(Examples:
  dropforge-compile model.onnx -o model.so --report
  dropforge-compile model.onnx --check --inputs in.npz
  dropforge-compile model.onnx -o model.so --dim batch=1 --cpu=x86-64-v3
  dropforge-compile model.onnx -o model.so --mode=training --loss=cross-entropy
  dropforge-compile model.onnx -o model.o --emit=object
  dropforge-compile model.onnx --emit=dot | dot -Tsvg -o model.svg)");
    app.add_option("model", source.path, "A .onnx, .onnxtxt or .mlir file.")
        ->required()
        ->type_name("FILE");
    app.add_option("-o,--output", outputPath,
                   "The file to write. Without it, text goes to standard output.")
        ->type_name("FILE");
    app.add_flag("--report", wantsReport,
                 "Print what was eliminated, fused, packed and trained, and each stage's time.");
    app.add_flag("-q,--quiet", isQuiet, "Show no progress and no notes.");
    addCacheFlags(app);
    check.addFlags(app);
    forEachOption(options, [&]<OptionKind Kind>(const OptionInfo &info, auto &field) {
      addFlag<Kind>(app, info, field)->group(info.group)->type_name(describeValue(info));
    });
  }

  void run() {
    if (!check.isWanted())
      return compileTo(outputPath);
    std::string module = check.prepare(source, options, outputPath);
    compileTo(module);
    check.run(source, options, module);
  }

private:
  void addCacheFlags(CLI::App &app) {
    CLI::Option *use = app.add_flag_callback(
        "--cache", [&] { cache.onlyIfNamed = false; },
        "Keep the output in ~/.cache/dropforge, and reuse it if nothing has changed. With "
        "$DROPFORGE_CACHE set, that is the folder, and this flag is not needed.");
    CLI::Option *folder =
        app.add_option("--cache-dir", cache.folder, "Use the cache in this folder.")
            ->type_name("FOLDER")
            ->check(
                [](const std::string &path) { return path.empty() ? "expected a folder" : ""; });
    app.add_flag("--no-cache", refusesCache, "Use no cache, even if $DROPFORGE_CACHE names one.")
        ->excludes(use, folder);
  }

  void compileTo(const std::string &path) const {
    bool usesStandardOutput = path.empty() || path == "-";
    if (usesStandardOutput &&
        std::set{Emit::Module, Emit::Object, Emit::Onnx}.contains(options.emit))
      throw CLI::ValidationError("a module, an object or a model needs a file: add -o FILE");
    std::optional<StageDisplay> display;
    Hooks hooks;
    hooks.spellOption = spellAsFlag;
    // Text on the same terminal would run into the progress line.
    if (!isQuiet && !(usesStandardOutput && isTerminal(stdout)))
      hooks.onStage = std::bind_front(&StageDisplay::begin, &display.emplace(source.path));
    auto chosenCache = refusesCache ? std::nullopt : std::optional(cache);
    CompileResult result = usesStandardOutput
                               ? compile(source, std::cout, options, hooks, chosenCache)
                               : compile(source, path, options, hooks, chosenCache);
    display.reset();
    printMessages(result);
    if (!result.succeeded())
      throw std::runtime_error(result.error);
    if (result.fromCache && !isQuiet)
      printNote("dropforge-compile", "the output came from the cache");
    (usesStandardOutput ? std::cerr : std::cout)
        << (wantsReport ? result.report : "") << result.statistics;
  }

  /// Prints all but the error. Remarks need --remarks, except that a weight which is not trained,
  /// or an option that has no effect, is worth a note to everyone.
  void printMessages(const CompileResult &result) const {
    for (const Message &message : result.messages) {
      if (message.severity == Message::Warning)
        printWarning("dropforge-compile", message.text);
      else if (message.severity == Message::Remark && options.remarks)
        printRemark("dropforge-compile", message.text);
      else if ((message.code == DiagnosticCode::FrozenWeight ||
                message.code == DiagnosticCode::OptionHasNoEffect) &&
               !isQuiet && result.succeeded())
        printNote("dropforge-compile", message.text);
    }
  }

  Source source;
  std::string outputPath;
  CompileOptions options;
  CacheOptions cache = {.onlyIfNamed = true};
  Check check;
  bool wantsReport = false, isQuiet = false, refusesCache = false;
};

} // namespace
} // namespace dropforge

int main(int argc, char **argv) {
  dropforge::exitOnFatalErrors();
  return dropforge::runCommand<dropforge::CompileCommand>("dropforge-compile", argc, argv);
}
