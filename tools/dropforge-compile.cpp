// dropforge-compile: from a model to a module.

#include "dropforge/Compiler.h"
#include "lib/Compiler/Drivers.h"
#include "lib/Support/Arrays/ArrayFiles.h"
#include "tools/Common/CommandLine.h"
#include "tools/Display/StageDisplay.h"

#include <iostream>

namespace dropforge {
namespace {

class Compile {
public:
  explicit Compile(CLI::App &app) {
    app.description("Compile an ONNX model to a native module.");
    app.footer(R"(Examples:
  dropforge-compile model.onnx -o model.so --report
  dropforge-compile model.onnx -o model.so --dim batch=1 --cpu=x86-64-v3
  dropforge-compile model.onnx -o model.so --mode=training --loss=cross-entropy
  dropforge-compile model.onnx -o model.o --emit=object
  dropforge-compile model.onnx --emit=dot | dot -Tsvg -o model.svg)");
    app.add_option("model", source.path, "A .onnx, .onnxtxt or .mlir file")
        ->required()
        ->type_name("FILE");
    app.add_option("-o,--output", outputPath, "The file to write")->type_name("FILE");
    addGroup(app, "Mode", &Compile::addModeOptions);
    addGroup(app, "Training", &Compile::addTrainingOptions);
    addGroup(app, "Inputs", &Compile::addInputOptions);
    addGroup(app, "Target", &Compile::addTargetOptions);
    addGroup(app, "Output", &Compile::addOutputOptions);
  }

  void run() const {
    bool usesStandardOutput = outputPath.empty() || outputPath == "-";
    if (usesStandardOutput &&
        std::set{Emit::Module, Emit::Object, Emit::Onnx}.contains(options.emit))
      throw CLI::ValidationError("a module, an object or a model needs a file: add -o FILE");
    std::optional<StageDisplay> display;
    Hooks hooks;
    // Text on the same terminal would run into the line of progress.
    if (!isQuiet && !(usesStandardOutput && isTerminal(stdout)))
      hooks.onStage = std::bind_front(&StageDisplay::begin, &display.emplace(source.path));
    std::vector<std::string> notes;
    hooks.onMessage = [&](const Message &message) {
      if (message.severity == Message::Remark && !isQuiet)
        notes.push_back(message.text);
    };
    CompileResult result = usesStandardOutput ? compile(source, std::cout, options, hooks)
                                              : compile(source, outputPath, options, hooks);
    display.reset();
    for (const std::string &warning : result.warnings)
      printWarning("dropforge-compile", warning);
    if (!result.succeeded())
      throw std::runtime_error(result.error);
    for (const std::string &note : notes)
      printNote("dropforge-compile", note);
    if (wantsReport)
      (usesStandardOutput ? std::cerr : std::cout) << result.report;
  }

private:
  void addGroup(CLI::App &app, const std::string &name, void (Compile::*add)(CLI::App &)) {
    app.option_defaults()->group(name);
    (this->*add)(app);
  }

  void addModeOptions(CLI::App &app) {
    addChoice(app, "--mode", options.mode,
              {{"auto", ModeOption::Auto},
               {"inference", ModeOption::Inference},
               {"training", ModeOption::Training}},
              "auto follows the file; the others turn dropout off or on, whatever it says");
    addChoice(app, "--dropout", options.dropoutAlways, {{"always", true}},
              "Keep every dropout active, for Monte-Carlo dropout");
    addChoice(app, "--batch-norm", options.batchNorm,
              {{"batch", BatchNormOption::Batch}, {"running", BatchNormOption::Running}},
              "Which statistics every BatchNorm uses");
    app.add_flag("--fuse-dropout", options.fuseDropout,
                 "Let active dropout share its neighbours' kernel");
  }

  void addTrainingOptions(CLI::App &app) {
    app.add_option("--loss", options.loss,
                   "With --mode=training: add the backward pass and the update")
        ->type_name("cross-entropy|mse|l1|bce|output:NAME")
        ->each([](const std::string &text) {
          std::vector<std::string> losses = {"cross-entropy", "mse", "l1", "bce", "output:NAME"};
          if (!text.starts_with("output:") && std::ranges::count(losses, text) == 0)
            refuseChoice("--loss", text, losses);
        });
    addChoice<std::string>(app, "--loss-reduction", options.lossReduction,
                           {{"mean", "mean"}, {"sum", "sum"}},
                           "How a loss given by output:NAME combines the examples of a batch");
    app.add_option("--class-axis", options.classAxis,
                   "The class axis of cross-entropy; the default is the last")
        ->type_name("N");
    addChoice<std::string>(app, "--optimizer", options.optimizer,
                           {{"sgd", "sgd"}, {"adam", "adam"}, {"adamw", "adamw"}},
                           "The default is adamw");
    app.add_option("--train", options.train, "Train only the initializers that match; repeatable")
        ->type_name("GLOB")
        ->allow_extra_args(false);
    app.add_option("--freeze", options.freeze,
                   "Do not train those that match; it wins over --train")
        ->type_name("GLOB")
        ->allow_extra_args(false);
  }

  void addTargetOptions(CLI::App &app) {
    addChoice(app, "--target", options.target,
              {{"cpu", TargetOption::Cpu}, {"cuda", TargetOption::Cuda}}, "The kind of device");
    app.add_option("--gpu-arch", options.gpuArchitecture,
                   "The oldest GPU to run on; the default is sm_75, or sm_80 for bfloat16 "
                   "convolutions")
        ->type_name("NAME");
    app.add_flag_callback(
        "--no-cudnn-dropout", [&] { options.cudnnDropout = false; },
        "On cuda, use the generated dropout kernel, which has the CPU's masks");
    app.add_flag("--tf32", options.tf32,
                 "On cuda, let float32 products round their inputs to TF32");
    app.add_option("--cpu", options.cpu, "LLVM's name for the CPU; the default is this machine's")
        ->type_name("NAME");
    app.add_option("--triple", options.triple, "Compile for another platform: aarch64-linux-gnu")
        ->type_name("NAME");
    app.add_option("--tiles-for", options.tilesFor,
                   "Use another CPU's vector width and tiles, for testing")
        ->type_name("NAME");
  }

  void addInputOptions(CLI::App &app) {
    app.add_option("--weights", options.weights,
                   "Replace initializers by name, as from a checkpoint")
        ->type_name("FILE.safetensors")
        ->check([](const std::string &text) { return text.empty() ? "expected a file" : ""; });
    addAssignments(app, "--dim", "NAME=N", "Fix a symbolic dimension", [&](auto &name, auto &size) {
      options.dims[name] = parseNumber<int64_t>("--dim", size);
    });
    addAssignments(app, "--shape", "INPUT=1x3x224x224", "Fix an input's shape",
                   [&](auto &name, auto &text) {
                     std::vector<int64_t> &shape = options.shapes[name] = {};
                     std::istringstream sizes(text.empty() ? text : text + "x");
                     for (std::string size; std::getline(sizes, size, 'x');)
                       shape.push_back(parseNumber<int64_t>("--shape", size));
                   });
    addAssignments(
        app, "--constant", "INPUT=FILE.npy", "Turn an input into a constant",
        [&](auto &name, auto &path) { options.constants[name] = readArray(path, name); });
    app.add_flag("--fix-defaults", options.fixDefaults,
                 "Turn the inputs that have defaults into constants");
  }

  void addOutputOptions(CLI::App &app) {
    app.add_flag_callback(
        "--no-prepack", [&] { options.prepack = false; },
        "Pack weights in each run, and not at compile time");
    app.add_flag_callback(
        "--no-reuse-buffers", [&] { options.reuseBuffers = false; },
        "Give each buffer its own memory, for debugging");
    app.add_flag_callback(
        "--no-optimize", [&] { options.optimize = false; },
        "Run each op as it was imported, for debugging");
    app.add_flag("--guard-pages", options.guardPages,
                 "Make a kernel's stray access fault, for debugging");
    addChoice(app, "--emit", options.emit,
              {{"module", Emit::Module},
               {"import", Emit::Import},
               {"graph", Emit::Graph},
               {"llvm", Emit::LLVM},
               {"ptx", Emit::Ptx},
               {"object", Emit::Object},
               {"dot", Emit::Dot},
               {"onnx", Emit::Onnx}},
              "What to write; text goes to standard output without -o");
    app.add_option("--symbol", options.symbol,
                   "With --emit=object: the model's name in C; the default is the file's")
        ->type_name("NAME");
    app.add_flag("--report", wantsReport, "Say what was done, and how long it took");
    app.add_flag("-q,--quiet", isQuiet, "Show no progress and no notes");
  }

  Source source;
  std::string outputPath;
  CompileOptions options;
  bool wantsReport = false, isQuiet = false;
};

} // namespace
} // namespace dropforge

int main(int argc, char **argv) {
  dropforge::exitOnFatalErrors();
  return dropforge::runCommand<dropforge::Compile>("dropforge-compile", argc, argv);
}
