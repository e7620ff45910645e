// dropforge-compile: from a model to a module.

#include "dropforge/Compiler.h"
#include "lib/Support/NumpyFiles.h"
#include "tools/CommandLine.h"

namespace dropforge {
namespace {

class Compile {
public:
  explicit Compile(CLI::App &app) {
    app.description("Compile an ONNX model to a native module.");
    app.footer("Example:\n  dropforge-compile model.onnx -o model.so --dim batch=1 --report");
    app.add_option("model", source.path, "A .onnx, .onnxtxt or .mlir file")
        ->required()
        ->type_name("FILE");
    app.add_option("-o,--output", outputPath, "The file to write")->type_name("FILE");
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
    app.add_option("--loss", options.loss,
                   "With --mode=training: add the backward pass and the update")
        ->type_name("cross-entropy|mse|l1|bce|output:NAME")
        ->check([](const std::string &text) -> std::string {
          bool isKnown = text.starts_with("output:") ||
                         std::set<std::string>{"cross-entropy", "mse", "l1", "bce"}.contains(text);
          return isKnown
                     ? ""
                     : "expected cross-entropy|mse|l1|bce|output:NAME, but found '" + text + "'";
        });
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
    app.add_option("--weights", options.weights,
                   "Replace initializers by name, as from a checkpoint")
        ->type_name("FILE.safetensors")
        ->check([](const std::string &text) { return text.empty() ? "expected a file" : ""; });
    addChoice(app, "--target", options.target,
              {{"cpu", TargetOption::Cpu}, {"cuda", TargetOption::Cuda}}, "The kind of device");
    app.add_option("--gpu-arch", options.gpuArchitecture,
                   "The oldest GPU to run on; the default is sm_75")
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
    addAssignments(app, "--constant", "INPUT=FILE.npy", "Turn an input into a constant",
                   [&](auto &name, auto &path) { options.constants[name] = readNpy(path); });
    app.add_flag("--fix-defaults", options.fixDefaults,
                 "Turn the inputs that have defaults into constants");
    app.add_flag_callback(
        "--no-prepack", [&] { options.prepack = false; },
        "Pack weights in each run, and not at compile time");
    app.add_flag_callback(
        "--no-reuse-buffers", [&] { options.reuseBuffers = false; },
        "Give each buffer its own memory, for debugging");
    app.add_flag_callback(
        "--no-optimize", [&] { options.optimize = false; },
        "Run each op as it was imported, for debugging");
    addChoice(app, "--emit", options.emit,
              {{"module", Emit::Module},
               {"import", Emit::Import},
               {"graph", Emit::Graph},
               {"llvm", Emit::LLVM},
               {"ptx", Emit::Ptx},
               {"onnx", Emit::Onnx}},
              "What to write; text goes to standard output without -o");
    app.add_flag("--report", wantsReport, "Say what was done, and how long it took");
  }

  void run() const {
    bool usesStandardOutput = outputPath.empty() || outputPath == "-";
    if (usesStandardOutput && (options.emit == Emit::Module || options.emit == Emit::Onnx))
      throw CLI::ValidationError("a module or a model needs a file: add -o FILE");
    CompileResult result = usesStandardOutput ? compile(source, std::cout, options)
                                              : compile(source, outputPath, options);
    for (const std::string &warning : result.warnings)
      std::cerr << "dropforge-compile: warning: " << warning << '\n';
    if (!result.succeeded())
      throw std::runtime_error(result.error);
    if (wantsReport)
      (usesStandardOutput ? std::cerr : std::cout) << result.report;
  }

private:
  Source source;
  std::string outputPath;
  CompileOptions options;
  bool wantsReport = false;
};

} // namespace
} // namespace dropforge

int main(int argc, char **argv) {
  return dropforge::runCommand<dropforge::Compile>("dropforge-compile", argc, argv);
}
