#include "tools/Check/Check.h"

#include "lib/Support/Arrays/ArrayFiles.h"
#include "lib/Support/Text.h"
#include "tools/Common/Flags.h"
#include "tools/Common/Paths.h"

#include <csignal>
#include <cstring>
#include <fstream>
#include <iostream>

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace dropforge {
namespace {

namespace fs = std::filesystem;

/// Its arguments are the package's folder, a file for the error, and those of `main`. The folder
/// replaces the working one in Python's path, so that no file beside the model is imported.
constexpr const char *script = R"(
import sys
_, sys.path[0], error_path, *arguments = sys.argv
try:
    from dropforge._check.command import main
except ImportError as error:
    failure = (f"nothing was compared, since {sys.executable} cannot import Dropforge's package "
        f"({error}); set DROPFORGE_PYTHON to a Python of the version that Dropforge was built for, "
        "and give that one: pip install onnxruntime onnx")
else:
    try:
        failure = main(arguments)
    except KeyboardInterrupt:
        failure = "the check was interrupted"
if failure:
    with open(error_path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(failure)
    sys.exit(1)
)";

std::string findPython() {
  if (const char *chosen = std::getenv("DROPFORGE_PYTHON"); chosen && *chosen)
    return chosen;
  return access(DROPFORGE_BUILD_PYTHON, X_OK) == 0 ? DROPFORGE_BUILD_PYTHON : "python3";
}

/// The folder that holds the Python package, in a build folder or else in an installation.
fs::path findPackage() {
  fs::path bin = fs::read_symlink("/proc/self/exe").parent_path();
  return fs::exists(bin / "../python/dropforge") ? bin / "../python"
                                                 : bin / DROPFORGE_INSTALLED_PACKAGE;
}

/// Runs a program, and returns its status as `waitpid` gives it.
int runProgram(std::vector<std::string> words) {
  std::vector<char *> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string &word : words)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  if (int error = posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ))
    throw std::runtime_error("nothing was compared, since " + words[0] + " cannot be started (" +
                             std::strerror(error) +
                             "); set DROPFORGE_PYTHON to a Python that has onnxruntime and onnx");
  // Ctrl-C reaches the child too. This process outlives it, to remove the temporary files.
  std::signal(SIGINT, SIG_IGN);
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

/// Three words for each value of an option: its name, a key if it is a map, and the value. Arrays
/// go through a file in `folder`. Integers are only for training, which is refused.
std::vector<std::string> listOptions(CompileOptions &options, const fs::path &folder) {
  using enum OptionKind;
  std::vector<std::string> words;
  forEachOption(options, [&]<OptionKind Kind>(const OptionInfo &info, auto &field) {
    [[maybe_unused]] auto add = [&](const std::string &value, const std::string &key = "") {
      if (!value.empty() || !key.empty())
        words.insert(words.end(), {info.name, key, value});
    };
    if constexpr (std::is_same_v<decltype(field), std::string &>) {
      add(field);
    } else if constexpr (Kind == Switch) {
      add(field ? "1" : "0");
    } else if constexpr (Kind == Choice) {
      add(info.getWords()[size_t(field)]);
    } else if constexpr (Kind == Globs) {
      for (const std::string &item : field)
        add(item);
    } else if constexpr (Kind == Sizes) {
      for (const auto &[name, size] : field)
        add(std::to_string(size), name);
    } else if constexpr (Kind == Shapes) {
      for (const auto &[name, shape] : field)
        add(CLI::detail::join(shape, " "), name);
    } else if constexpr (Kind == Names) {
      for (const auto &[name, other] : field)
        add(other, name);
    } else if constexpr (Kind == Arrays) {
      if (std::string path = folder / (info.name + std::string(".npz")); !field.empty()) {
        writeArrays(path, {field.begin(), field.end()});
        add(path);
      }
    }
  });
  return words;
}

/// Loads a tiny module for the chosen CPU, so that one which this machine cannot run is refused
/// before a long compilation.
void requireThisMachine(const CompileOptions &options) {
  if (options.cpu.empty() && options.triple.empty())
    return;
  CompileOptions target;
  target.cpu = options.cpu;
  target.triple = options.triple;
  Hooks hooks;
  hooks.spellOption = spellAsFlag;
  Source source = {"probe.onnxtxt", R"(<ir_version: 10, opset_import: ["": 21]>
                                         g (float[1] x) => (float[1] y) { y = Neg(x) })"};
  CompileResult result = compileAndLoad(source, target, hooks);
  if (result.succeeded())
    return;
  std::string_view reason = result.error;
  if (std::string prefix = source.path + ": "; reason.starts_with(prefix))
    reason.remove_prefix(prefix.size());
  throw CLI::ValidationError("--check must run the module on this machine, but " +
                             std::string(reason));
}

} // namespace

Check::~Check() {
  if (std::error_code ignored; !folder.empty())
    fs::remove_all(folder, ignored);
}

void Check::addFlags(CLI::App &app) {
  CLI::Option *check =
      app.add_flag("--check", wantsCheck,
                   "Run ONNX Runtime beside the module, and print each output's difference and "
                   "both times. If they disagree, name the first node at which they do.");
  app.add_option("--inputs", inputsPath,
                 "Read the inputs from .npz, .safetensors, .pb or a folder of input_N.pb. The "
                 "default is random ones.")
      ->type_name("PATH")
      ->check([](const std::string &path) { return path.empty() ? "expected a file" : ""; });
  addSessionOptions(app, threads, seed);
  app.get_option("--seed")->description("The seed of the random inputs. The default is 0.");
  check->group("Checking");
  for (const char *flag : {"--inputs", "--threads", "--seed"})
    app.get_option(flag)->group("Checking")->needs(check);
}

std::string Check::prepare(const Source &source, const CompileOptions &options,
                           const std::string &outputPath) {
  if (options.emit != Emit::Module)
    throw CLI::ValidationError("--check runs a module, so it does not fit --emit");
  if (!options.loss.empty() || options.batchNorm == BatchNormOption::Batch)
    throw CLI::ValidationError("--check fits neither --loss nor --batch-norm=batch, since ONNX "
                               "Runtime does not train");
  if (CLI::detail::to_lower(fs::path(source.path).extension()) == ".mlir")
    throw CLI::ValidationError(
        "--check needs the ONNX model, since ONNX Runtime cannot read .mlir");
  if (std::error_code ignored; outputPath == "-" || fs::is_other(outputPath, ignored))
    throw CLI::ValidationError(
        "--check loads the module, so -o must be a regular file, or left out");
  requireThisMachine(options);
  if (isSameFile(outputPath, inputsPath))
    throw std::runtime_error(outputPath + ": the output would overwrite the inputs");
  if (!inputsPath.empty())
    readArrays(inputsPath); // A bad file is refused now, and not after the compilation.

  std::string name = fs::temp_directory_path() / "dropforge-XXXXXX";
  if (!mkdtemp(name.data()))
    throw std::system_error(errno, std::generic_category(), "cannot write " + name);
  folder = name;
  return outputPath.empty() ? (folder / "model.so").string() : outputPath;
}

void Check::run(const Source &source, CompileOptions options, const std::string &module) const {
  fs::path errorPath = folder / "error";
  std::vector<std::string> words = {
      findPython(), "-c",   script,     findPackage(),           errorPath,
      source.path,  module, inputsPath, std::to_string(threads), std::to_string(seed.value_or(0))};
  std::ranges::move(listOptions(options, folder), std::back_inserter(words));
  std::cout.flush();
  // Python's own temporary files go in the folder too, so that they are removed if it crashes.
  setenv("TMPDIR", folder.c_str(), /*replace=*/1);
  int status = runProgram(words);
  if (WIFSIGNALED(status))
    throw std::runtime_error(std::string("the check crashed, in ONNX Runtime or in the module: ") +
                             strsignal(WTERMSIG(status)));
  if (std::ifstream error(errorPath); error)
    throw std::runtime_error(std::string(std::istreambuf_iterator<char>(error), {}));
  if (status != 0)
    throw std::runtime_error("the check failed in " + words[0]);
}

} // namespace dropforge
