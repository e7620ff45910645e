// dropforge-train: trains a module, through the runtime's C API alone.

#include "tools/Common/CommandLine.h"
#include "tools/Common/Runtime.h"
#include "tools/Display/ProfileDisplay.h"
#include "tools/Display/RunDisplay.h"
#include "tools/Train/Loop.h"

#include <filesystem>

namespace dropforge {
namespace {

class Train {
public:
  explicit Train(CLI::App &app) : app(app) {
    app.description("Train a module that dropforge-compile made with --mode=training and --loss.");
    app.footer(R"(Examples:
  dropforge-train model.so --data train.npz --epochs 3 --lr 0.001 --checkpoint run.safetensors
  dropforge-train model.so --data train.npz --epochs 5 --resume run.safetensors --export trained.onnx
  mpirun -n 8 dropforge-train model.so --data train.npz --batch-size 256 --checkpoint run.safetensors)");
    app.add_option("module", modulePath, "The module")->required()->type_name("FILE");
    app.add_option("--data", dataPath,
                   "The model's inputs and `labels`, with examples on the first axis")
        ->required()
        ->type_name("FILE.npz");
    app.add_option("--validation", validationPath, "Data to evaluate on after each epoch")
        ->type_name("FILE.npz");
    addCount("--epochs", &Plan::epochs, 1,
             "In all, those of a resumed run included; the default is 1");
    addCount("--batch-size", &Plan::batchSize, 1,
             "Over all ranks; the default is the model's fixed batch, or else 32");
    addCount("--accumulate", &Plan::batchesPerStep, 1,
             "Update once in N batches, from their mean gradient");
    app.add_flag_callback(
        "--no-shuffle", [&] { choose(&Plan::shuffles, false); },
        "Take the examples in the file's order");
    addOptimizerOptions();
    addFileOptions();
    addSessionOptions(app, threads, seed);
    app.add_option_function<double>(
           "--timeout",
           [&](double seconds) {
             if (!(seconds > 0))
               throw CLI::ValidationError("--timeout", "expected a positive number, but found " +
                                                           toText(seconds));
             timeout = seconds;
           },
           "How long a rank waits for the others; the default is " + toText(DF_DEFAULT_TIMEOUT))
        ->type_name("SECONDS");
    app.add_flag("--profile", wantsProfile, "Print each kernel's time for one step");
    app.add_option("--trace", outputs.trace, "Profile, and write a trace that Perfetto opens")
        ->type_name("FILE.json");
  }

  void run() {
    chooseCheckpoint();
    Ranks ranks(timeout);
    ranks.run([&] { train(ranks); });
  }

private:
  void chooseCheckpoint() {
    if (outputs.checkpoint.empty())
      outputs.checkpoint = resumePath;
    if (outputs.checkpoint.empty())
      outputs.checkpoint = std::filesystem::path(modulePath).replace_extension(".safetensors");
    if (app.count("--resume") > 0 && resumePath.empty())
      resumePath = outputs.checkpoint;
    if (savesNothing)
      outputs.checkpoint.clear();
  }

  void train(const Ranks &ranks) {
    std::optional<OutputGuard> guard;
    if (ranks.isFirst())
      guard.emplace(outputs, Inputs{modulePath, dataPath, validationPath, resumePath});
    Handle<DfModule> module = create(df_module_load, df_module_release, modulePath.c_str());
    ranks.agree(std::string(resumePath.empty() ? "starts afresh" : "resumes") +
                (seed ? "\nhas --seed " + toText(*seed) : "\nhas no --seed") +
                (validationPath.empty() ? "\nhas no --validation" : "\nhas a --validation") +
                (outputs.checkpoint.empty() ? "\nhas --no-checkpoint" : "\nsaves a checkpoint") +
                "\nhas --checkpoint-every " + toText(outputs.stepsPerCheckpoint));
    Handle<DfTrainer> trainer = about(modulePath, [&] {
      return create(df_trainer_join, df_trainer_release, module.get(), threads, ranks.get());
    });
    Plan plan = prepare(trainer.get());
    Dataset data(dataPath, module.get(), ranks);
    std::optional<Dataset> validation;
    if (!validationPath.empty())
      validation.emplace(validationPath, module.get(), ranks);
    wantsProfile = (wantsProfile || !outputs.trace.empty()) && ranks.isFirst();

    uint64_t firstStep = df_trainer_step_count(trainer.get());
    df_session_set_profiling(df_trainer_session(trainer.get()), wantsProfile);
    Loop(module.get(), trainer.get(), ranks, plan, data, validation ? &*validation : nullptr,
         outputs)
        .run();
    if (!ranks.isFirst())
      return;
    if (!outputs.exported.empty())
      call(df_trainer_export_onnx, trainer.get(), outputs.exported.c_str());
    if (uint64_t steps = df_trainer_step_count(trainer.get()) - firstStep;
        wantsProfile && steps > 0)
      printProfile(df_trainer_session(trainer.get()), steps);
    if (!outputs.trace.empty())
      writeTrace(df_trainer_session(trainer.get()), outputs.trace);
  }

  /// A resumed run keeps the checkpoint's plan, but for what is given again.
  template <typename Field>
  void choose(Field Plan::*field, Field value) {
    choices.emplace_back([=](Plan &plan) { plan.*field = value; });
  }

  void addCount(const std::string &option, uint64_t Plan::*field, uint32_t least,
                const std::string &help) {
    auto assign = [=, this](const std::string &text) {
      uint64_t count = parseNumber<uint32_t>(option, text);
      if (count < least)
        throw CLI::ValidationError(option, "expected a positive number, but found '" + text + "'");
      choose(field, count);
    };
    app.add_option_function<std::string>(option, assign, help)->type_name("N");
  }

  void addRate(const std::string &option, double Plan::*field, const std::string &help) {
    auto assign = [=, this](double rate) {
      if (!(rate >= 0) || std::isinf(rate))
        throw CLI::ValidationError(
            option, "expected a finite rate that is not negative, but found " + toText(rate));
      choose(field, rate);
    };
    app.add_option_function<double>(option, assign, help)->type_name("X");
  }

  void addOptimizerOptions() {
    addRate("--lr", &Plan::peakRate, "The learning rate; the default is 0.001");
    addCount("--warmup-steps", &Plan::warmupSteps, 0,
             "Raise the rate in a line over the first N updates");
    addChoice<std::optional<Decay>>(
        app, "--lr-decay", decay,
        {{"none", Decay::None}, {"linear", Decay::Linear}, {"cosine", Decay::Cosine}},
        "Then lower it, until the end of the last epoch");
    addRate("--final-lr", &Plan::finalRate, "Where the decay ends; the default is 0");
    auto add = [&](const std::string &name, const std::string &help) {
      std::string option = "--" + name;
      std::ranges::replace(option, '_', '-');
      app.add_option_function<double>(
             option, [=, this](double value) { hyperparameters[name] = value; }, help)
          ->type_name("X");
    };
    add("weight_decay", "The default is 0.01 for AdamW, and else 0");
    add("max_grad_norm", "Clip the gradients to this norm");
    add("momentum", "For SGD; the default is 0");
    app.add_flag_callback("--nesterov", [&] { hyperparameters["nesterov"] = 1; }, "For SGD");
    add("beta1", "For Adam and AdamW; the default is 0.9");
    add("beta2", "For Adam and AdamW; the default is 0.999");
    add("eps", "For Adam and AdamW; the default is 1e-8");
  }

  void addFileOptions() {
    app.add_option("--checkpoint", outputs.checkpoint,
                   "Written after each epoch, and on Ctrl-C; the default is beside the module")
        ->type_name("FILE.safetensors");
    app.add_option_function<std::string>(
           "--checkpoint-every",
           [&](auto &text) {
             outputs.stepsPerCheckpoint = parseNumber<uint64_t>("--checkpoint-every", text);
           },
           "Also write it every N updates")
        ->type_name("N");
    app.add_flag("--no-checkpoint", savesNothing, "Save no checkpoint")
        ->excludes("--checkpoint", "--checkpoint-every");
    app.add_flag("--overwrite", outputs.mayOverwrite,
                 "Replace an existing checkpoint, metrics file or model");
    app.add_option("--resume", resumePath, "Go on from this checkpoint, or else from --checkpoint")
        ->expected(0, 1)
        ->type_name("[FILE]");
    app.add_option("--metrics", outputs.metrics, "Write a row for each update")
        ->type_name("FILE.csv");
    app.add_option("--export", outputs.exported, "Write the trained model for inference")
        ->type_name("FILE.onnx");
  }

  Plan prepare(DfTrainer *trainer) const {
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

    Plan plan;
    call(df_trainer_hyperparameter, trainer, "lr", &plan.peakRate);
    about(resumePath, [&] { plan.restoreFrom(trainer); });
    for (const auto &apply : choices)
      apply(plan);
    plan.decay = decay.value_or(plan.decay);
    return plan;
  }

  CLI::App &app;
  std::string modulePath, dataPath, validationPath, resumePath;
  Outputs outputs;
  std::vector<std::function<void(Plan &)>> choices;
  std::optional<Decay> decay;
  std::map<std::string, double> hyperparameters;
  std::optional<uint64_t> seed;
  int threads = 0;
  double timeout = DF_DEFAULT_TIMEOUT;
  bool savesNothing = false, wantsProfile = false;
};

} // namespace
} // namespace dropforge

int main(int argc, char **argv) {
  return dropforge::runCommand<dropforge::Train>("dropforge-train", argc, argv);
}
