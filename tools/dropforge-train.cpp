// dropforge-train: trains a module, through the runtime's C API alone.

#include "tools/Common/CommandLine.h"
#include "tools/Common/Runtime.h"
#include "tools/Display/ProfileDisplay.h"
#include "tools/Display/RunDisplay.h"
#include "tools/Train/BestEpoch.h"
#include "tools/Train/Loop.h"

#include <filesystem>
#include <fstream>

namespace dropforge {
namespace {

bool isSharedLibrary(const std::string &path) {
  std::error_code ignored;
  std::string magic(4, '\0');
  if (std::filesystem::is_regular_file(path, ignored))
    std::ifstream(path).read(magic.data(), std::streamsize(magic.size()));
  return magic == "\177ELF";
}

class TrainCommand {
public:
  explicit TrainCommand(CLI::App &app) : app(app) {
    app.description("Train a module that dropforge-compile made with --mode=training and --loss.");
    app.footer(R"(Examples:
  dropforge-train model.so --data train.npz --epochs 3 --lr 0.001 --checkpoint run.safetensors
  dropforge-train model.so --data train.npz --epochs 5 --resume run.safetensors --export trained.onnx
  dropforge-train model.so --data shard*.safetensors --validation test.npz --epochs 50 --keep-best --patience 3
  mpirun -n 8 dropforge-train model.so --data train.npz --batch-size 256 --checkpoint run.safetensors)");
    app.add_option("module", modulePath, "The compiled module.")->required()->type_name("FILE");
    addDataOption(
        "--data", dataPaths,
        "The model's inputs and `labels`, with the examples along the first axis, in .npz "
        "or safetensors files. Arrays of one name follow one another.")
        ->required();
    addDataOption("--validation", validationPaths, "Data to evaluate on after each epoch.");
    addCount("--epochs", &Plan::epochs, 1,
             "The total number of epochs, including those of a resumed run. The default is 1.");
    addCount(
        "--batch-size", &Plan::batchSize, 1,
        "The batch size over all ranks. The default is the model's fixed batch size, or else 32.");
    addCount("--accumulate", &Plan::batchesPerStep, 1,
             "Accumulate the gradients of N batches for each update.");
    app.add_flag_callback(
        "--no-shuffle", [&] { overridePlan(&Plan::shuffles, false); },
        "Take the examples in the files' order.");
    addOptimizerOptions();
    addFileOptions();
    addRankingOptions();
    addSessionOptions(app, threads, seed);
    app.add_option_function<double>(
           "--timeout",
           [&](double seconds) {
             if (!(seconds > 0))
               throw CLI::ValidationError("--timeout", "expected a positive number, but found " +
                                                           toText(seconds));
             timeout = seconds;
           },
           "How long a rank waits for the others. The default is " + toText(DF_DEFAULT_TIMEOUT) +
               ".")
        ->type_name("SECONDS");
    app.add_flag("--profile", wantsProfile, "Print each kernel's time for one step.");
    app.add_option("--trace", outputs.trace, "Profile, and write a trace that Perfetto opens.")
        ->type_name("FILE.json");
  }

  void run() {
    chooseCheckpoint();
    Ranks ranks(timeout);
    ranks.run([&] { train(ranks); });
  }

private:
  /// Applies the defaults for the checkpoints to write and the one to resume from.
  void chooseCheckpoint() {
    if (outputs.checkpoint.empty())
      outputs.checkpoint = resumePath;
    if (outputs.checkpoint.empty())
      outputs.checkpoint = std::filesystem::path(modulePath).replace_extension(".safetensors");
    if (app.count("--resume") > 0 && resumePath.empty())
      resumePath = outputs.checkpoint;
    if (bestPath.empty())
      bestPath = std::filesystem::path(outputs.checkpoint).replace_extension(".best.safetensors");
    if (app.count("--keep-best") > 0)
      outputs.best = bestPath;
    if (savesNothing)
      outputs.checkpoint.clear();
  }

  void lockOutputs(const Ranks &ranks) {
    if (ranks.isFirst())
      lock.emplace(outputs, Inputs{modulePath, resumePath, dataPaths, validationPaths});
  }

  void train(const Ranks &ranks) {
    lockOutputs(ranks);
    Handle<DfModule> module = create(df_module_load, df_module_release, modulePath.c_str());
    ranks.agree(std::string(resumePath.empty() ? "starts afresh" : "resumes") +
                (seed ? "\nhas --seed " + toText(*seed) : "\nhas no --seed") +
                (validationPaths.empty() ? "\nhas no --validation" : "\nhas a --validation") +
                (outputs.checkpoint.empty() ? "\nhas --no-checkpoint" : "\nsaves a checkpoint") +
                "\nhas --checkpoint-every " + toText(outputs.stepsPerCheckpoint));
    Handle<DfTrainer> trainer = withErrorPrefix(modulePath, [&] {
      return create(df_trainer_join, df_trainer_release, module.get(), threads, ranks.get());
    });
    if (!outputs.exported.empty())
      call(df_trainer_can_export_onnx, trainer.get());
    if (!outputs.adapterFolder.empty())
      call(df_trainer_can_save_adapter, trainer.get());
    Plan resumed = prepareTrainer(trainer.get()), plan = applyFlags(resumed);
    if (plan.keepsBest && outputs.best.empty()) {
      outputs.best = bestPath;
      lockOutputs(ranks);
    }
    Dataset data(dataPaths, module.get(), ranks);
    std::optional<Dataset> validation;
    if (!validationPaths.empty())
      validation.emplace(validationPaths, module.get(), ranks);
    ranks.agree(
        std::string(plan.monitor == Monitor::None ? "ranks no epochs" : "ranks its epochs") +
        (plan.keepsBest && outputs.exports() ? "\nexports the best epoch"
                                             : "\nexports no best epoch"));
    uint64_t firstStep = df_trainer_step_count(trainer.get());
    if (plan.monitor != Monitor::None && validation)
      prepareRanking(plan, resumed, firstStep, *validation, outputs, ranks);
    wantsProfile = (wantsProfile || !outputs.trace.empty()) && ranks.isFirst();

    df_session_set_profiling(df_trainer_session(trainer.get()), wantsProfile);
    Loop loop(module.get(), trainer.get(), ranks, plan, data, validation ? &*validation : nullptr,
              outputs);
    loop.run();
    uint64_t steps = df_trainer_step_count(trainer.get()) - firstStep;
    if (loop.hasBest() && outputs.exports())
      call(df_trainer_load, trainer.get(), outputs.best.c_str());
    if (!ranks.isFirst())
      return;
    if (!outputs.exported.empty())
      call(df_trainer_export_onnx, trainer.get(), outputs.exported.c_str());
    if (!outputs.adapterFolder.empty())
      call(df_trainer_save_adapter, trainer.get(), outputs.adapterFolder.c_str());
    if (wantsProfile && steps > 0)
      printProfile(df_trainer_session(trainer.get()), steps);
    if (!outputs.trace.empty())
      writeTrace(df_trainer_session(trainer.get()), outputs.trace);
  }

  /// Records a flag's value. It is applied once a resumed checkpoint's plan has been loaded, so
  /// that the run keeps the checkpoint's value for each flag that is not given again.
  template <typename Field>
  void overridePlan(Field Plan::*field, Field value) {
    planOverrides.emplace_back([=](Plan &plan) { plan.*field = value; });
  }

  /// Adds an option that takes several files. If the module follows them, the parser takes it for
  /// one of them, so it is handed back here.
  CLI::Option *addDataOption(const std::string &option, std::vector<std::string> &paths,
                             const std::string &help) {
    auto assign = [&](const std::vector<std::string> &given) {
      CLI::Option *module = app.get_option("module");
      for (const std::string &path : given)
        if (module->empty() && given.size() > 1 && isSharedLibrary(path))
          module->add_result(modulePath = path);
        else
          paths.push_back(path);
    };
    return app.add_option_function<std::vector<std::string>>(option, assign, help)
        ->type_name("FILE");
  }

  void addCount(const std::string &option, uint64_t Plan::*field, uint32_t least,
                const std::string &help) {
    auto assign = [=, this](const std::string &text) {
      uint64_t count = parseNumber<uint32_t>(option, text);
      if (count < least)
        throw CLI::ValidationError(option, "expected a positive number, but found '" + text + "'");
      overridePlan(field, count);
    };
    app.add_option_function<std::string>(option, assign, help)->type_name("N");
  }

  void addLearningRate(const std::string &option, double Plan::*field, const std::string &help) {
    auto assign = [=, this](double rate) {
      if (!(rate >= 0) || std::isinf(rate))
        throw CLI::ValidationError(
            option,
            "expected a finite learning rate that is not negative, but found " + toText(rate));
      overridePlan(field, rate);
    };
    app.add_option_function<double>(option, assign, help)->type_name("X");
  }

  void addOptimizerOptions() {
    addLearningRate("--lr", &Plan::peakLearningRate, "The learning rate. The default is 0.001.");
    addCount("--warmup-steps", &Plan::warmupSteps, 0,
             "Raise the learning rate linearly over the first N updates.");
    addChoice<std::optional<Decay>>(
        app, "--lr-decay", decay,
        {{"none", Decay::None}, {"linear", Decay::Linear}, {"cosine", Decay::Cosine}},
        "How the learning rate falls from the end of the warmup to the end of the last epoch.");
    addLearningRate("--final-lr", &Plan::finalLearningRate,
                    "The learning rate at the end of the decay. The default is 0.");
    auto add = [&](const std::string &name, const std::string &help) {
      std::string option = "--" + name;
      std::ranges::replace(option, '_', '-');
      app.add_option_function<double>(
             option, [=, this](double value) { hyperparameters[name] = value; }, help)
          ->type_name("X");
    };
    add("weight_decay", "The weight decay. The default is 0.01 for AdamW, and otherwise 0.");
    add("max_grad_norm", "Clip the gradients to this global norm.");
    add("momentum", "SGD's momentum. The default is 0.");
    app.add_flag_callback(
        "--nesterov", [&] { hyperparameters["nesterov"] = 1; }, "Use Nesterov momentum with SGD.");
    add("beta1", "The decay of Adam's first moment. The default is 0.9.");
    add("beta2", "The decay of Adam's second moment. The default is 0.999.");
    add("eps", "The term that Adam adds to its denominator. The default is 1e-8.");
    add("loss_scale", "With float16, the loss scale to start from. The default is 65536.");
    add("loss_scale_interval",
        "Double the loss scale after this many updates without an overflow. The default is 2000.");
    app.add_option_function<std::vector<std::string>>(
           "--group",
           [&](auto &texts) { groups = std::vector<GroupOption>(texts.begin(), texts.end()); },
           "Hyperparameters for the parameters whose names match, such as "
           "'*.bias:lr=1e-4,weight_decay=0'. "
           "The first match wins. Repeatable.")
        ->allow_extra_args(false)
        ->type_name("GLOB:NAME=X,...");
  }

  void addRankingOptions() {
    app.add_option("--keep-best", bestPath,
                   "Also keep the checkpoint of the best epoch, which --export then writes. The "
                   "default is the checkpoint's path with the suffix .best.safetensors.")
        ->expected(0, 1)
        ->type_name("[FILE]");
    addCount("--patience", &Plan::patience, 0,
             "Stop early, once N epochs in a row have not improved on the best. 0 never stops.");
    addChoice<std::optional<Monitor>>(
        app, "--monitor", monitor, {{"loss", Monitor::Loss}, {"accuracy", Monitor::Accuracy}},
        "The validation metric by which an epoch is the best. The default is the loss.");
  }

  void addFileOptions() {
    app.add_option("--checkpoint", outputs.checkpoint,
                   "The checkpoint to write after each epoch and on Ctrl-C. The default is the "
                   "module's path with the suffix .safetensors.")
        ->type_name("FILE.safetensors");
    app.add_option_function<std::string>(
           "--checkpoint-every",
           [&](auto &text) {
             outputs.stepsPerCheckpoint = parseNumber<uint64_t>("--checkpoint-every", text);
           },
           "Also write the checkpoint every N updates.")
        ->type_name("N");
    app.add_flag("--no-checkpoint", savesNothing, "Save no checkpoint.")
        ->excludes("--checkpoint", "--checkpoint-every");
    app.add_flag("--overwrite", outputs.mayOverwrite,
                 "Replace an existing checkpoint, metrics file or exported model.");
    app.add_option("--resume", resumePath,
                   "Resume from this checkpoint, or else from that of --checkpoint.")
        ->expected(0, 1)
        ->type_name("[FILE]");
    app.add_option("--metrics", outputs.metrics,
                   "Write the loss and the learning rate of each update.")
        ->type_name("FILE.csv");
    app.add_option("--export", outputs.exported, "Write the trained model for inference.")
        ->type_name("FILE.onnx");
    app.add_option("--save-adapter", outputs.adapterFolder,
                   "Write the trained low-rank adapters as PEFT loads them.")
        ->type_name("FOLDER");
  }

  /// Loads any checkpoint, sets the seed and the hyperparameters, and returns the checkpoint's
  /// plan, or else the default one.
  Plan prepareTrainer(DfTrainer *trainer) const {
    if (!resumePath.empty())
      call(df_trainer_load, trainer, resumePath.c_str());
    else if (seed)
      df_trainer_set_seed(trainer, *seed, 0);
    if (seed && *seed != df_trainer_seed(trainer))
      throw std::runtime_error(resumePath + ": the checkpoint's seed is " +
                               toText(df_trainer_seed(trainer)) + ", but --seed is " +
                               toText(*seed));
    for (const auto &[name, value] : hyperparameters)
      call(df_trainer_set_hyperparameter, trainer, name.c_str(), value);
    if (!groups.empty())
      setGroups(trainer, groups);

    Plan plan;
    call(df_trainer_hyperparameter, trainer, "lr", &plan.peakLearningRate);
    withErrorPrefix(resumePath, [&] { plan.restoreFrom(trainer); });
    return plan;
  }

  Plan applyFlags(Plan plan) const {
    for (const auto &apply : planOverrides)
      apply(plan);
    plan.decay = decay.value_or(plan.decay);
    plan.monitor = monitor.value_or(plan.monitor);
    plan.keepsBest = plan.keepsBest || !outputs.best.empty();
    if (plan.monitor == Monitor::None && (plan.keepsBest || plan.patience > 0))
      plan.monitor = Monitor::Loss;
    if (plan.monitor != Monitor::None && validationPaths.empty())
      throw std::runtime_error(
          std::string("--keep-best, --patience and --monitor need --validation") +
          (resumePath.empty() ? "" : ", and a resumed run keeps them"));
    return plan;
  }

  CLI::App &app;
  std::string modulePath, resumePath, bestPath;
  std::vector<std::string> dataPaths, validationPaths;
  Outputs outputs;
  std::optional<OutputLock> lock;
  std::vector<std::function<void(Plan &)>> planOverrides;
  std::optional<Decay> decay;
  std::optional<Monitor> monitor;
  std::vector<GroupOption> groups;
  std::map<std::string, double> hyperparameters;
  std::optional<uint64_t> seed;
  int threads = 0;
  double timeout = DF_DEFAULT_TIMEOUT;
  bool savesNothing = false, wantsProfile = false;
};

} // namespace
} // namespace dropforge

int main(int argc, char **argv) {
  return dropforge::runCommand<dropforge::TrainCommand>("dropforge-train", argc, argv);
}
