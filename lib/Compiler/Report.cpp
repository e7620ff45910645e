#include "lib/Compiler/Report.h"

#include "dropforge/IR/Gpu.h"
#include "dropforge/IR/Ops/BatchNorm.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/SessionState.h"
#include "dropforge/IR/Symbols.h"
#include "dropforge/Passes/Passes.h"
#include "dropforge/Passes/Training.h"
#include "dropforge/abi.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {
namespace {

std::string formatBytes(const Dim &size) {
  if (!size.isStatic())
    return size.str() + " bytes";
  auto bytes = double(size.getConstantTerm());
  if (bytes < 1024)
    return size.str() + " bytes";
  return bytes < 1024 * 1024 ? formatv("{0:f1} KiB", bytes / 1024).str()
                             : formatv("{0:f1} MiB", bytes / 1024 / 1024).str();
}

/// The report describes the usual run, so it leaves out the variants.
void walkUsualOps(Operation *root, function_ref<void(Operation *)> visit) {
  root->walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    if (op->hasAttr(variantAttrName))
      return WalkResult::skip();
    visit(op);
    return WalkResult::advance();
  });
}

/// Adds `sign` to the count of each op's kind. A BatchNorm counts only if it folds into weights,
/// since one that is merely rewritten as a multiplication has not been eliminated.
void countOps(Operation *root, int sign, llvm::StringMap<int64_t> &counts) {
  walkUsualOps(root, [&](Operation *op) {
    auto unary = dyn_cast<UnaryOp>(op);
    if (auto norm = dyn_cast<BatchNormOp>(op); norm && !foldsIntoWeights(norm))
      return;
    counts[unary ? stringifyUnaryKind(unary.getKind()) : op->getName().stripDialect()] += sign;
  });
}

int64_t countComputingOps(Block &block) {
  return llvm::count_if(block.without_terminator(),
                        [](Operation &op) { return !isa<BindOp, ConstantOp, RequireOp>(op); });
}

size_t countDistinctKernels(const Program &program) {
  llvm::StringSet<> kernels;
  for (const Program::Launch &launch : program.launches)
    if (launch.routine == DF_NO_ROUTINE)
      kernels.insert(launch.kernel);
  return kernels.size();
}

} // namespace

class Report::Watcher : public PassInstrumentation {
public:
  explicit Watcher(Report &report) : report(report) {}
  void runBeforePass(Pass *pass, Operation *op) override {
    countOps(op, -1, report.changes[pass->getArgument()]);
  }
  void runAfterPass(Pass *pass, Operation *op) override {
    countOps(op, 1, report.changes[pass->getArgument()]);
  }

private:
  Report &report;
};

std::unique_ptr<PassInstrumentation> Report::watchPasses() {
  return std::make_unique<Watcher>(*this);
}

void Report::addImport(ModuleOp module, Mode mode, const Target &target) {
  addLine("Mode", stringifyMode(mode));
  if (target.isGpu())
    addLine("Target", "cuda (" + target.gpuArchitecture + ")");
  else
    addLine("Target", formatv("cpu ({0}, {1}-bit vectors)", target.cpu, 8 * target.vectorBytes));
  addLine("Imported", Twine(countComputingOps(getMain(module)->front())) + " ops");
  if (TrainingOp training = findTraining(module))
    addTraining(training);
}

void Report::addTraining(TrainingOp training) {
  addLine("Training", getOptionName(training.getLoss()) + " loss, " +
                          stringifyOptimizer(training.getOptimizer()));
  SmallVector<VariableOp> parameters = getParameters(training.getParentOp());
  int64_t numbers = 0;
  for (VariableOp parameter : parameters)
    numbers += parameter.getInitial().getNumElements();
  addLine("Parameters", formatv("{0} numbers in {1} tensors", numbers, parameters.size()));
  for (VariableOp parameter : parameters) {
    Shape shape = getShape(parameter.getType());
    if (!parameter.getAxes().empty())
      shape = permute(shape, invert(parameter.getAxes()));
    addLine("", printable(parameter.getName()) + " " + toString(shape));
  }
}

void Report::addFrozen(ArrayRef<FrozenTensor> frozen) {
  for (const auto &[position, tensor] : llvm::enumerate(frozen))
    addLine(position == 0 ? "Frozen" : "", printable(tensor.name) + ": " + tensor.reason);
}

void Report::addGraph(ModuleOp module, Mode mode) {
  // For a module that trains, the report describes the forward and backward passes.
  func::FuncOp main = findTrainingFunction(module, backwardName);
  if (!main)
    main = *getMain(module);
  addChanges("Eliminated", {"df-eliminate-dropout", "df-fold-batch-norm"},
             {"dropout", "batch_norm"}, -1);
  addChanges("Recognised", {"df-recognize-layers", "df-recognize-attention"},
             {"attention", "layer_norm", "gelu", "gelu_tanh", "softmax"}, 1);

  addQuantization(module);

  // Dropouts are counted by site, since the backward pass repeats each of them.
  DenseSet<uint32_t> sites;
  main.walk([&](DropoutOp dropout) { sites.insert(dropout.getSite()); });
  std::map<Routine, int64_t> calls;
  size_t live = sites.size();
  main.walk([&](LibraryCallOp call) {
    ++calls[call.getRoutine()];
    if (auto attention = dyn_cast<CudnnAttentionOp>(*call);
        call.getRoutine() == Routine::Dropout || (attention && attention.getSeed()))
      ++live;
    else if (auto stack = dyn_cast<CudnnRnnOp>(*call); stack && stack.getRatioAttr())
      live += stack.getLayerCount() - 1;
  });
  if (live > 0)
    addLine("Live", Twine(live) + " dropout");
  SmallVector<std::string> routines;
  for (auto [routine, count] : calls) {
    auto [library, name] = stringifyRoutine(routine).split('_');
    routines.push_back(
        formatv("{0} {1} {2}", count, library == "cudnn" ? "cuDNN" : "cuBLASLt", name));
  }
  if (!routines.empty())
    addLine("Calls", llvm::join(routines, ", "));

  int64_t kernels = 0, ops = 0, packs = 0;
  Dim unshared = 0;
  for (FusedOp kernel : main.getOps<FusedOp>()) {
    ++kernels;
    ops += countComputingOps(*kernel.getBody());
    packs += llvm::range_size(kernel.getOps<PackOp>());
    for (auto [result, place] : llvm::zip(kernel.getResults(), kernel.getPlacesAttr()))
      if (cast<PlaceAttr>(place).getStorage() == Storage::Slot)
        unshared = unshared + getByteSize(result);
  }
  addLine("Fused", formatv("{0} ops into {1} kernels", ops, kernels));
  int64_t prepacked = -changes["df-prepack"]["pack"] - changes["df-share-frozen-weights"]["pack"];
  if (prepacked + packs > 0)
    addLine("Packed", formatv("{0} operands at compile time, {1} in each run", prepacked, packs));

  ArrayRef<Dim> slots = main->getAttrOfType<DimsAttr>(slotsAttrName).getDims();
  if (slots.size() == 1)
    addLine("Arena", formatBytes(slots[0]) + " for " + formatBytes(unshared) + " of buffers");
  else
    addLine("Arena", formatv("{0}, and {1} slots that are sized on entry", formatBytes(slots[0]),
                             slots.size() - 1));

  std::vector<std::string> resources = listResources(module, mode);
  addLine("Resources", resources.empty() ? "none" : llvm::join(resources, ", "));
  addSizes(module);
  addStates(main);
  if (main.getName() == backwardName)
    step.emplace(module);
}

void Report::addQuantization(ModuleOp module) {
  func::FuncOp main = *getMain(module);
  if (auto summary = main->getAttrOfType<StringAttr>(quantizedAttrName))
    addLine("Quantised", summary.getValue());
  if (auto nodes = main->getAttrOfType<ArrayAttr>(leftInFloatAttrName))
    for (auto [position, node] : llvm::enumerate(nodes.getAsValueRange<StringAttr>()))
      addLine(position == 0 ? "Left float" : "", node);

  std::map<StringRef, int64_t> counts;
  walkUsualOps(module, [&](Operation *op) {
    if (auto microKernel = op->getAttrOfType<MicroKernelAttr>("microkernel"))
      ++counts[stringifyDot(microKernel.getDot())];
  });
  auto items = llvm::map_to_vector(counts, [](const auto &entry) {
    return formatv("{0} {1}", entry.second, entry.first).str();
  });
  if (!items.empty())
    addLine("Narrow GEMM", llvm::join(items, ", "));
}

static std::string formatLine(StringRef label, const Twine &content) {
  return formatv("{0,-12}{1}\n", label, content.str());
}

void Report::addProgram(const Program &program, ModuleOp module) {
  addLine("Generated", Twine(countDistinctKernels(program)) + " distinct kernels");
  storedBytes = program.weights.bytes;
  addLine("Weights", formatBytes(storedBytes));
  if (step)
    addMemory(*step, storedBytes);
  addTasks(program, module);
}

void Report::addCpu(const Program &program, const Target &target) {
  int64_t ownBytes = program.weights.bytes - std::exchange(storedBytes, program.weights.bytes);
  addLine("Also for",
          formatv("{0}, {1}-bit vectors: {2} distinct kernels, {3} more of weights, {4} "
                  "repacked on loading",
                  target.cpu, 8 * target.vectorBytes, countDistinctKernels(program),
                  formatBytes(ownBytes), formatBytes(program.weights.repackedBytes)));
}

/// Gives a line to each number of tasks with which a kernel is launched. On a GPU that is its grid.
void Report::addTasks(const Program &program, ModuleOp module) {
  func::FuncOp backward = findTrainingFunction(module, backwardName);
  ExampleSizes sizes(backward ? backward : *getMain(module));
  bool isGpu = getTarget(module).isGpu();
  tasksText =
      formatLine(isGpu ? "Grids" : "Tasks", (isGpu ? "blocks x threads of each kernel"
                                                   : "that threads can share in each kernel") +
                                                sizes.describe());
  llvm::StringSet<> lines;
  for (const Program::Launch &launch : program.launches) {
    if (launch.routine != DF_NO_ROUTINE || launch.isInVariant)
      continue;
    std::optional<int64_t> tasks = sizes.evaluate(launch.tasks);
    std::string line =
        launch.kernel + ": " + (tasks ? std::to_string(*tasks) : "as many as the data needs");
    if (isGpu)
      line += formatv(" x {0}", launch.threadsPerBlock).str();
    if (isGpu && tasks)
      line += formatv(", or {0} warps", *tasks * launch.threadsPerBlock / Gpu::warpSize).str();
    if (lines.insert(line).second)
      tasksText += formatLine("", line);
  }
}

/// The variables' initial values are among the module's weights, but leave memory once they are
/// copied.
void Report::addMemory(const StepMemory &memory, int64_t weightBytes) {
  addLine("Memory",
          formatBytes(weightBytes + memory.gradients + memory.optimizer + memory.activations) +
              " for a step" + memory.sizes.describe());
  addLine("", formatBytes(memory.activations) + " of activations" +
                  (memory.isIncomplete ? ", and more whose sizes depend on the data" : ""));
  addLine("", formatv("{0} of parameters, {1} of gradients and {2} for the optimizer",
                      formatBytes(memory.variables), formatBytes(memory.gradients),
                      formatBytes(memory.optimizer)));
  addLine("", formatBytes(std::max<int64_t>(weightBytes - memory.variables, 0)) +
                  " of frozen weights and other constants");
}

void Report::addSizes(ModuleOp module) {
  int64_t checks = 0;
  std::set<Dim> bound;
  walkUsualOps(module, [&](Operation *op) {
    checks += isa<RequireOp>(op);
    for (const Shape &symbols : {getSymbolsBoundAfter(op), getSymbolsBoundForBody(op)})
      bound.insert(symbols.begin(), symbols.end());
  });
  if (checks > 0)
    addLine("Checks",
            Twine(checks) + (checks == 1 ? " shape check" : " shape checks") + " in each run");
  if (!bound.empty())
    addLine("Sizes", Twine(bound.size()) + " data-dependent, found in each run");
  if (auto count = llvm::count_if(getEntryPoints(module), isInVariant))
    addLine("Variants", Twine(count) + " more, for unusual sizes and ranks");
}

void Report::addStates(func::FuncOp main) {
  StringRef label = "State";
  for (const SessionState &state : getSessionStates(main)) {
    Shape shape = getShape(state.past);
    std::string growth = "has a fixed size, and is written to a second buffer";
    if (std::optional<int64_t> axis = state.growingAxis) {
      std::ranges::rotate(shape.begin(), shape.begin() + 1, shape.begin() + *axis + 1);
      growth = formatv(state.getAppend() ? "grows in place along axis {0}"
                                         : "grows along axis {0}, and is copied in each run",
                       *axis);
    }
    auto name = main.getArgAttrOfType<StringAttr>(state.past.getArgNumber(), nameAttrName);
    addLine(std::exchange(label, ""),
            formatv("{0}: {1} {2} {3}", printable(name ? name.getValue() : ""),
                    getElementName(state.past.getType()), printable(toString(shape)), growth));
  }
}

void Report::beginStage(StringRef name) {
  Clock::time_point start = std::exchange(stageStart, Clock::now());
  if (StringRef ended = std::exchange(stage, name); !ended.empty())
    times[ended] += stageStart - start;
}

std::string Report::finish() {
  beginStage("");
  auto items = llvm::map_to_vector(times, [](const auto &entry) {
    return formatv("{0} {1:f2} s", entry.first, entry.second.count()).str();
  });
  return text + tasksText + formatLine("Time", llvm::join(items, ", "));
}

void Report::addLine(StringRef label, const Twine &content) { text += formatLine(label, content); }

void Report::addChanges(StringRef label, ArrayRef<StringRef> passes, ArrayRef<StringRef> ops,
                        int sign) {
  SmallVector<std::string> items;
  for (StringRef op : ops) {
    int64_t count = 0;
    for (StringRef pass : passes)
      count += sign * changes[pass][op];
    if (count > 0)
      items.push_back(formatv("{0} {1}", count, op));
  }
  if (!items.empty())
    addLine(label, llvm::join(items, ", "));
}

} // namespace dropforge
