// dropforge-run: runs a module, through the runtime's C API alone.

#include "lib/Support/NpzArchive.h"
#include "lib/Support/NumpyFiles.h"
#include "tools/CommandLine.h"
#include "tools/ProfileDisplay.h"
#include "tools/RunDisplay.h"
#include "tools/Runtime.h"

#include <chrono>
#include <filesystem>
#include <optional>

namespace dropforge {
namespace {

std::string_view getBytes(const DfTensor &tensor) {
  return {static_cast<const char *>(tensor.data), df_tensor_size(&tensor)};
}

class Run {
public:
  explicit Run(CLI::App &app) {
    app.description("Run a module that dropforge-compile made.");
    app.footer("Example:\n  dropforge-run model.so --inputs in.npz -o out.npz");
    app.add_option("module", modulePath, "The module")->required()->type_name("FILE");
    app.add_option("--inputs", archivePath, "The inputs, keyed by their ONNX names")
        ->type_name("FILE.npz");
    addAssignments(app, "--input", "NAME=FILE.npy",
                   "One input; it replaces the same one in --inputs",
                   [&](auto &name, auto &path) { inputPaths[name] = path; });
    app.add_option("-o,--output", outputPath, "Write the outputs here, and print no summary")
        ->type_name("FILE.npz");
    app.add_option("--threads", threads, "The default is the cores that the process may use")
        ->type_name("N")
        ->check(CLI::Range(1, 4096).description(""));
    app.add_option_function<std::string>(
           "--seed", [&](auto &text) { seed = parseNumber<uint64_t>("--seed", text); },
           "The default comes from the operating system")
        ->type_name("N");
    app.add_option("--samples", samples,
                   "Run N times, and stack each output along a new first axis")
        ->type_name("N")
        ->check(CLI::Range(1, INT32_MAX).description(""));
    app.add_flag("--info", wantsInfo, "Print the signature, mode and resources");
    app.add_flag("--benchmark", wantsBenchmark, "Time repeated runs");
    app.add_flag("--profile", wantsProfile, "Time each kernel");
    app.add_option("--trace", tracePath, "Profile, and write a trace that Perfetto opens")
        ->type_name("FILE.json");
  }

  void run() {
    for (const std::string &path : {outputPath, tracePath})
      if (std::error_code ignored; std::filesystem::equivalent(modulePath, path, ignored))
        throw std::runtime_error(path + ": the output would overwrite the module");
    Handle<DfModule> module = create(df_module_load, df_module_release, modulePath.c_str());
    wantsProfile |= !tracePath.empty();
    bool isTiming = wantsBenchmark || wantsProfile;
    if (wantsInfo)
      printInfo(module.get());
    if (wantsInfo && !isTiming && archivePath.empty() && inputPaths.empty() && outputPath.empty())
      return;

    session = about(modulePath, [&] {
      return create(df_session_create, df_session_release, module.get(), threads);
    });
    if (seed)
      df_session_set_seed(session.get(), *seed, 0);
    if (samples > 1 && df_module_info(module.get())->resource_count == 0)
      std::cerr << "dropforge-run: warning: " << modulePath
                << " draws no random numbers, so all samples are equal; compile it with "
                   "--dropout=always\n";
    readInputs(module.get());
    NamedArrays outputs = computeOutputs();
    if (wantsBenchmark)
      printTimes(timeRuns(), df_session_threads(session.get()));
    if (wantsProfile) {
      df_session_set_profiling(session.get(), 1);
      printProfile(session.get(), timeRuns().size());
    }
    if (!tracePath.empty())
      writeTrace(session.get(), tracePath);
    if (!outputPath.empty())
      writeNpz(outputPath, outputs);
    else if (!isTiming)
      for (const auto &[name, array] : outputs)
        printSummary(name, array);
  }

private:
  void readInputs(const DfModule *module) {
    if (!archivePath.empty())
      arrays = readNpz(archivePath);
    std::erase_if(arrays, [&](const auto &array) { return inputPaths.contains(array.first); });
    for (const auto &[name, path] : inputPaths)
      arrays.emplace_back(name, readNpy(path));
    for (const auto &[name, array] : arrays)
      inputs.push_back({name.c_str(), findInputType(module, name, array), array.shape.size(),
                        array.shape.data(), array.bytes.data()});
  }

  static DfElementType findInputType(const DfModule *module, const std::string &name,
                                     const ArrayValue &array) {
    for (size_t index = 0; const DfTensorSpec *input = df_module_input(module, index); ++index)
      if (input->name == name && isNarrow(input->type) && array.elementType == opaqueByte)
        return input->type;
    return findElementType(array.elementType);
  }

  NamedArrays computeOutputs() {
    runOnce();
    NamedArrays outputs;
    while (const DfTensor *output = df_session_output(session.get(), outputs.size())) {
      ArrayValue array = {df_element_name(output->type),
                          {output->shape, output->shape + output->rank},
                          std::string(getBytes(*output))};
      if (samples > 0)
        array.shape.insert(array.shape.begin(), samples);
      outputs.emplace_back(output->name, std::move(array));
    }
    for (int sample = 1; sample < samples; ++sample) {
      runOnce();
      for (size_t index = 0; auto &[name, stack] : outputs) {
        const DfTensor &output = *df_session_output(session.get(), index++);
        if (!std::equal(output.shape, output.shape + output.rank, stack.shape.begin() + 1))
          throw std::runtime_error("the samples of output '" + toOneLine(name) +
                                   "' differ in shape, so they cannot be stacked");
        stack.bytes += getBytes(output);
      }
    }
    return outputs;
  }

  /// Runs for about a second, and at least five times.
  std::vector<double> timeRuns() {
    std::vector<double> seconds;
    double total = 0;
    while (total < 1 || seconds.size() < 5) {
      auto start = std::chrono::steady_clock::now();
      runOnce();
      total += seconds.emplace_back(
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    return seconds;
  }

  void runOnce() {
    about(modulePath, [&] { call(df_session_run, session.get(), inputs.data(), inputs.size()); });
  }

  std::string modulePath, archivePath, outputPath;
  std::map<std::string, std::string> inputPaths;
  int threads = 0, samples = 0;
  std::optional<uint64_t> seed;
  std::string tracePath;
  bool wantsInfo = false, wantsBenchmark = false, wantsProfile = false;

  Handle<DfSession> session = {nullptr, df_session_release};
  NamedArrays arrays;
  std::vector<DfTensor> inputs;
};

} // namespace
} // namespace dropforge

int main(int argc, char **argv) {
  return dropforge::runCommand<dropforge::Run>("dropforge-run", argc, argv);
}
