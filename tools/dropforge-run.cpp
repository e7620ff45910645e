// dropforge-run: runs a module, through the runtime's C API alone.

#include "lib/Support/Arrays/ArrayFiles.h"
#include "lib/Support/Files.h"
#include "lib/Support/Text.h"
#include "tools/Common/CommandLine.h"
#include "tools/Common/Paths.h"
#include "tools/Common/Runtime.h"
#include "tools/Common/Terminal.h"
#include "tools/Display/ProfileDisplay.h"
#include "tools/Display/RunDisplay.h"
#include "tools/Run/Feed.h"

#include <chrono>
#include <optional>
#include <utility>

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
  dropforge-run model.so --inputs test_data_set_0 -o out.safetensors
  dropforge-run model.so --step first.npz --step second.npz --save-state state.npz)");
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
    app.add_option(
           "--step", stepPaths,
           "Run once on the inputs in this file, with those of --inputs and --input that it "
           "lacks. Repeatable: the steps run in turn, each from the state that the one before "
           "has left, and the outputs of step N are named NAME.N, from 0.")
        ->type_name("PATH")
        ->allow_extra_args(false);
    app.add_option("--load-state", loadedStatePath,
                   "Start from the state in this file. By default the state is empty, or zeros.")
        ->type_name("FILE");
    app.add_option("--save-state", savedStatePath,
                   "Write the state after the last step, as .npz or .safetensors.")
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
    module = create(df_module_load, df_module_release, modulePath.c_str());
    wantsProfile |= !tracePath.empty();
    bool isTiming = wantsBenchmark || wantsProfile;
    if (wantsInfo)
      printInfo(module.get());
    if (wantsInfo && !isTiming && archivePaths.empty() && inputPaths.empty() &&
        outputPath.empty() && stepPaths.empty() && !savedStatePath)
      return;
    if ((loadedStatePath || savedStatePath) && !hasState())
      throw std::runtime_error(modulePath + ": the module keeps no state; compile it with --state");

    session = withErrorPrefix(modulePath, [&] { return createSession(); });
    if (seed)
      df_session_set_seed(session.get(), *seed, 0);
    if (samples > 1 && df_module_info(module.get())->resource_count == 0)
      printWarning("dropforge-run", modulePath + " draws no random numbers, so all samples are "
                                                 "equal; compile it with --dropout=always");
    NamedArrays outputs = runSteps(/*repeatsLast=*/isTiming || samples > 1);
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
    if (savedStatePath)
      writeArrays(*savedStatePath, readState(session.get()));
  }

private:
  bool hasState() const { return df_module_state(module.get(), 0) != nullptr; }

  Handle<DfSession> createSession() const {
    if (checkpointPath)
      return create(df_session_create_from_checkpoint, df_session_release, module.get(), threads,
                    checkpointPath->c_str());
    if (df_module_info(module.get())->optimizer && !isUntrained)
      throw std::runtime_error("the module trains, and holds only its initial weights; add "
                               "--checkpoint FILE for the trained ones, or --untrained");
    return create(df_session_create_untrained, df_session_release, module.get(), threads);
  }

  void checkOutputPaths() const {
    std::vector<std::string> read = archivePaths;
    read.push_back(checkpointPath.value_or(""));
    for (const auto &[_, path] : inputPaths)
      read.push_back(path);
    read.insert(read.end(), stepPaths.begin(), stepPaths.end());
    requireDistinctOutputs({outputPath, tracePath, savedStatePath.value_or("")}, modulePath, read);
    // Only the new state may replace the old one.
    requireDistinctOutputs({outputPath, tracePath}, modulePath, {loadedStatePath.value_or("")});
  }

  /// Runs each step, or once if there is none, and gives all their outputs.
  NamedArrays runSteps(bool repeatsLast) {
    NamedArrays shared = readInputs(module.get(), archivePaths), outputs;
    for (const auto &[name, path] : inputPaths)
      overrideArrays(shared, {{name, readArray(path, name)}});
    if (loadedStatePath) {
      Feed loaded(module.get(), readArrays(*loadedStatePath));
      withErrorPrefix(*loadedStatePath, [&] { setState(loaded); });
    }
    for (size_t step = 0; step < std::max<size_t>(stepPaths.size(), 1); ++step) {
      NamedArrays arrays = stepPaths.size() > 1 ? shared : std::exchange(shared, {});
      if (!stepPaths.empty())
        overrideArrays(arrays, readInputs(module.get(), {&stepPaths[step], 1}));
      inputs.emplace(module.get(), std::move(arrays));
      culprit = stepPaths.empty() ? modulePath : stepPaths[step];
      bool isRepeated = samples > 1 || (repeatsLast && step + 1 >= stepPaths.size());
      if (isRepeated && (step > 0 || loadedStatePath))
        stateBeforeStep.emplace(module.get(), readState(session.get()));
      for (auto &[name, array] : computeOutputs())
        outputs.emplace_back(stepPaths.size() > 1 ? name + "." + std::to_string(step) : name,
                             std::move(array));
    }
    return outputs;
  }

  void setState(const Feed &state) {
    call(df_session_set_state, session.get(), state.getTensors().data(), state.getTensors().size());
  }

  /// Restores the state from before the current step, so that running it again does the same work.
  void undoStep() {
    if (stateBeforeStep)
      setState(*stateBeforeStep);
    else
      df_session_reset(session.get());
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
      undoStep();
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
    using Clock = std::chrono::steady_clock;
    Clock::time_point deadline = Clock::now() + std::chrono::seconds(1);
    while (Clock::now() < deadline || seconds.size() < 5) {
      undoStep();
      Clock::time_point start = Clock::now();
      runOnce();
      seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
    }
    return seconds;
  }

  void runOnce() {
    std::span<const DfTensor> tensors = inputs->getTensors();
    withErrorPrefix(culprit,
                    [&] { call(df_session_run, session.get(), tensors.data(), tensors.size()); });
  }

  std::string modulePath, outputPath;
  std::optional<std::string> checkpointPath, loadedStatePath, savedStatePath;
  std::vector<std::string> archivePaths, stepPaths;
  std::map<std::string, std::string> inputPaths;
  int threads = 0, samples = 0;
  std::optional<uint64_t> seed;
  std::string tracePath;
  bool isUntrained = false, wantsInfo = false, wantsBenchmark = false, wantsProfile = false;

  Handle<DfModule> module = {nullptr, df_module_release};
  Handle<DfSession> session = {nullptr, df_session_release};
  /// The current step's inputs, and the file that a message about them names.
  std::optional<Feed> inputs;
  std::string culprit;
  /// Empty if that state was the initial one, or if the step runs only once.
  std::optional<Feed> stateBeforeStep;
};

} // namespace
} // namespace dropforge

int main(int argc, char **argv) {
  return dropforge::runCommand<dropforge::RunCommand>("dropforge-run", argc, argv);
}
