// dropforge-run: runs a module, through the runtime's C API alone.

#include "lib/Support/Arrays/ArrayFiles.h"
#include "lib/Support/Arrays/Conversion.h"
#include "lib/Support/Files.h"
#include "lib/Support/Text.h"
#include "tools/Common/CommandLine.h"
#include "tools/Common/Paths.h"
#include "tools/Common/Runtime.h"
#include "tools/Common/Terminal.h"
#include "tools/Display/ProfileDisplay.h"
#include "tools/Display/RunDisplay.h"

#include <chrono>
#include <optional>

namespace dropforge {
namespace {

std::string_view getBytes(const DfTensor &tensor) {
  return {static_cast<const char *>(tensor.data), df_tensor_size(&tensor)};
}

class RunCommand {
public:
  explicit RunCommand(CLI::App &app) {
    app.description("Run a module that dropforge-compile made.");
    app.footer(R"(Examples:
  dropforge-run model.so --info
  dropforge-run model.so --inputs in.npz -o out.npz
  dropforge-run model.so --input image=cat.npy --benchmark --threads 4
  dropforge-run model.so --inputs test_data_set_0 -o out.safetensors)");
    app.add_option("module", modulePath, "The compiled module.")->required()->type_name("FILE");
    app.add_option("--inputs", archivePaths,
                   "Read inputs by their ONNX names from .npz, .safetensors, .pb or a folder of "
                   "input_N.pb. Repeatable.")
        ->type_name("PATH")
        ->allow_extra_args(false);
    addAssignments(app, "--input",
                   "Read one input from .npy, .pb or .safetensors, in place of the same one in "
                   "--inputs. Repeatable.",
                   [&](auto &name, auto &path) { inputPaths[name] = path; })
        ->type_name("NAME=FILE");
    app.add_option(
           "-o,--output", outputPath,
           "Write the outputs as .npz, .npy or .safetensors, instead of printing a summary.")
        ->type_name("FILE");
    CLI::Option *checkpoint =
        app.add_option("--checkpoint", checkpointPath,
                       "For a module with a loss, use the weights of this checkpoint.")
            ->type_name("FILE.safetensors");
    app.add_flag("--untrained", isUntrained, "For a module with a loss, use its initial weights.")
        ->excludes(checkpoint);
    addSessionOptions(app, threads, seed);
    app.add_option("--samples", samples,
                   "Run N times, and stack each output along a new first axis.")
        ->type_name("N")
        ->check(CLI::Range(1, INT32_MAX).description(""));
    app.add_flag("--info", wantsInfo,
                 "Print the module's inputs, outputs, mode, parameters and requirements.");
    app.add_flag("--benchmark", wantsBenchmark, "Run for about a second, and print the times.");
    app.add_flag("--profile", wantsProfile,
                 "Run for about a second, and print the time of each kernel.");
    app.add_option("--trace", tracePath, "Profile, and write a trace that Perfetto opens.")
        ->type_name("FILE.json");
  }

  void run() {
    checkOutputPaths();
    Handle<DfModule> module = create(df_module_load, df_module_release, modulePath.c_str());
    wantsProfile |= !tracePath.empty();
    bool isTiming = wantsBenchmark || wantsProfile;
    if (wantsInfo)
      printInfo(module.get());
    if (wantsInfo && !isTiming && archivePaths.empty() && inputPaths.empty() && outputPath.empty())
      return;

    session = withErrorPrefix(modulePath, [&] { return createSession(module.get()); });
    if (seed)
      df_session_set_seed(session.get(), *seed, 0);
    if (samples > 1 && df_module_info(module.get())->resource_count == 0)
      printWarning("dropforge-run", modulePath + " draws no random numbers, so all samples are "
                                                 "equal; compile it with --dropout=always");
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
      writeArrays(outputPath, outputs);
    else if (!isTiming)
      for (const auto &[name, array] : outputs)
        printSummary(name, array);
  }

private:
  Handle<DfSession> createSession(const DfModule *module) const {
    if (checkpointPath)
      return create(df_session_create_from_checkpoint, df_session_release, module, threads,
                    checkpointPath->c_str());
    if (df_module_info(module)->optimizer && !isUntrained)
      throw std::runtime_error("the module trains, and holds only its initial weights; add "
                               "--checkpoint FILE for the trained ones, or --untrained");
    return create(df_session_create_untrained, df_session_release, module, threads);
  }

  void checkOutputPaths() const {
    std::vector<std::string> read = archivePaths;
    read.push_back(checkpointPath.value_or(""));
    for (const auto &[_, path] : inputPaths)
      read.push_back(path);
    requireDistinctOutputs({outputPath, tracePath}, modulePath, read);
  }

  void readInputs(const DfModule *module) {
    for (const std::string &path : archivePaths)
      for (auto &[name, array] : readArrays(path)) {
        // An array with no name is matched to an input by its position.
        if (const DfTensorSpec *input = df_module_input(module, arrays.size());
            input && name.empty())
          name = input->name;
        arrays.emplace_back(name, std::move(array));
      }
    std::erase_if(arrays, [&](const auto &array) { return inputPaths.contains(array.first); });
    for (const auto &[name, path] : inputPaths)
      arrays.emplace_back(name, readArray(path, name));
    for (auto &[name, array] : arrays) {
      for (size_t index = 0; const DfTensorSpec *input = df_module_input(module, index); ++index)
        if (input->name == name)
          withErrorPrefix("input " + text::quote(name), [&] { convert(array, input->type); });
      inputs.push_back({name.c_str(), findElementType(array.elementType), array.shape.size(),
                        array.shape.data(), array.bytes.data()});
    }
  }

  /// Converts `array` to an input's type if that is safe. Otherwise the runtime will refuse it.
  static void convert(ArrayValue &array, DfElementType to) {
    if (isNarrow(to) && array.elementType == opaqueByte)
      array.elementType = df_element_name(to);
    DfElementType from = findElementType(array.elementType);
    if (from == to || !isConvertible(from, to))
      return;
    std::string bytes(array.bytes.size() / df_element_size(from) * df_element_size(to), '\0');
    convertElements(array.bytes, from, bytes.data(), to);
    array = {df_element_name(to), array.shape, std::move(bytes)};
  }

  /// Runs once, or once for each sample, and copies the outputs.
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
          throw std::runtime_error("the samples of output " + text::quote(name) +
                                   " differ in shape, so they cannot be stacked");
        stack.bytes += getBytes(output);
      }
    }
    return outputs;
  }

  /// Runs for about a second, and at least five times. Returns the time of each run.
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
    withErrorPrefix(modulePath,
                    [&] { call(df_session_run, session.get(), inputs.data(), inputs.size()); });
  }

  std::string modulePath, outputPath;
  std::optional<std::string> checkpointPath;
  std::vector<std::string> archivePaths;
  std::map<std::string, std::string> inputPaths;
  int threads = 0, samples = 0;
  std::optional<uint64_t> seed;
  std::string tracePath;
  bool isUntrained = false, wantsInfo = false, wantsBenchmark = false, wantsProfile = false;

  Handle<DfSession> session = {nullptr, df_session_release};
  NamedArrays arrays;
  std::vector<DfTensor> inputs; ///< They point into `arrays`.
};

} // namespace
} // namespace dropforge

int main(int argc, char **argv) {
  return dropforge::runCommand<dropforge::RunCommand>("dropforge-run", argc, argv);
}
