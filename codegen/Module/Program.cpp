#include "dropforge/Codegen/Program.h"

#include "codegen/CUDA/LibraryCalls.h"
#include "codegen/KernelInfo.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/IR/SessionState.h"
#include "dropforge/abi.h"

namespace dropforge {

static std::string describeShapeCheck(RequireOp check) {
  constexpr std::array relations = {"==", "!=", "<", "<="};
  std::string text =
      formatv("{0}, which requires {1} {2} {3}", check.getMessage(), check.getLhs().str(),
              relations[size_t(check.getPredicate())], check.getRhs().str());
  for (const Dim &size : check.getStretchedSizes())
    text += formatv(" or {0} == {1}", (size - size.getConstantTerm()).str(),
                    1 - size.getConstantTerm());
  return withLocation(check.getLoc(), text) + (check.getAssumed() ? DF_ASSUMED : "");
}

/// Whether an input has no elements, and no size that other inputs do not give too.
static bool saysNothing(Type input, ArrayRef<Type> all) {
  auto isEmpty = [](Type type) { return llvm::is_contained(getShape(type), 0); };
  auto isKnown = [&](const Dim &size) {
    return size.isStatic() || llvm::any_of(all, [&](Type other) {
             return isGraphTensor(other) && !isEmpty(other) &&
                    llvm::is_contained(getShape(other), size);
           });
  };
  return isEmpty(input) && llvm::all_of(getShape(input), isKnown);
}

static Program::EntryPoint describeEntryPoint(func::FuncOp function, const WeightLayout &weights) {
  Program::EntryPoint entry;
  entry.name = function.getName();
  for (auto [position, type] : llvm::enumerate(function.getArgumentTypes())) {
    auto name = function.getArgAttrOfType<StringAttr>(position, nameAttrName);
    if (!isGraphTensor(type))
      continue;
    // An empty KV cache need not be fed in training. Any offset will do for its default.
    bool isOptional = findTraining(function->getParentOfType<ModuleOp>()) &&
                      saysNothing(type, function.getArgumentTypes());
    entry.inputs.push_back(
        {name ? name.str() : "input" + std::to_string(position), type,
         isOptional ? 0 : weights.getOffset(function.getArgAttr(position, defaultAttrName))});
  }
  for (const Result &result : getResults(function))
    if (!result.getState())
      entry.outputs.push_back({result.getName().str(), result.value.getType()});
  return entry;
}

static std::vector<Program::State> describeStates(ArrayRef<func::FuncOp> entries) {
  func::FuncOp main = entries.front();
  SmallVector<SessionState> ofMain = getSessionStates(main);
  std::vector<Program::State> states;
  for (const SessionState &state : ofMain) {
    ArrayRef<Type> inputs = main.getArgumentTypes().take_front(ofMain.front().past.getArgNumber());
    states.push_back({state.growingAxis.value_or(-1), {}, {}});
    for (const Dim &size : state.initialShape) {
      auto [input, axis, factor] = findSizeSource(size, inputs).value_or(SizeSource{-1, 0, 0});
      states.back().sources.push_back({input, axis, factor});
    }
  }
  for (func::FuncOp entry : entries)
    for (auto [state, own] : llvm::zip(states, getSessionStates(entry)))
      state.appends.push_back(bool(own.getAppend()));
  return states;
}

static Program::Launch describeLaunch(Operation *op, SymbolTable &functions) {
  Program::Launch launch = {};
  launch.bufferCount = op->getNumOperands() + op->getNumResults();
  if (auto call = dyn_cast<LibraryCallOp>(op)) {
    launch.kernel = stringifyRoutine(call.getRoutine());
    launch.nodes = printable(getNodeName(op->getLoc()).value_or(""));
    launch.routine = EncodedCall(call).getRoutine();
    auto user = dyn_cast<ResourceOpInterface>(op);
    launch.usesDropoutStates = user && user.getResource(Mode::Training) == Resource::CudnnDropout;
    return launch;
  }
  auto kernel = cast<LaunchOp>(op);
  launch.kernel = kernel.getKernel();
  launch.nodes = kernel.getNodes();
  for (auto [index, check] : llvm::enumerate(kernel.getChecks().getAsValueRange<StringAttr>())) {
    launch.checks.push_back(check.str());
    launch.checkKinds.push_back(llvm::is_contained(kernel.getFloatChecks(), int64_t(index))
                                    ? DF_CHECK_FINITE
                                    : DF_CHECK_VALID);
  }
  Operation *function = functions.lookup(kernel.getKernel());
  launch.tasks = function->getAttrOfType<DimsAttr>(tasksAttrName).getDims()[0];
  // The ops just before a launch bind the size parameters of its kernel.
  for (auto bind = dyn_cast_or_null<BindOp>(op->getPrevNode()); bind && !bind.getInput();
       bind = dyn_cast_or_null<BindOp>(bind->getPrevNode()))
    launch.tasks = launch.tasks.substitute(bind.getSymbol(), bind.getSource());
  launch.isInVariant = isInVariant(op);
  if (auto threads = function->getAttrOfType<mlir::IntegerAttr>(blockThreadsAttrName)) {
    launch.threadsPerBlock = threads.getInt();
    launch.tasksPerBlock = 1;
  }
  return launch;
}

/// For each state buffer that an entry point writes, finds the number of the first launch after the
/// last op that reads or writes it. In data-parallel training, a gradient's allreduce can start
/// there, while the rest of the backward pass runs.
static DenseMap<StateAttr, int64_t> findReadyLaunches(ModuleOp module) {
  SmallVector<Operation *> launches = getLaunches(module);
  DenseMap<Operation *, int64_t> numbers;
  for (Operation *launch : launches)
    numbers.try_emplace(launch, numbers.size());

  DenseMap<StateAttr, int64_t> ready;
  for (func::FuncOp entry : getEntryPoints(module)) {
    // Going backwards, the first op that touches a buffer is the last to run, and `next` is the
    // launch that follows it.
    auto next = int64_t(launches.size());
    for (Operation &op : llvm::reverse(entry.front().without_terminator())) {
      for (Value value :
           llvm::concat<Value>(ValueRange(op.getOperands()), ValueRange(op.getResults()))) {
        auto buffer = dyn_cast<OpResult>(getViewedValue(value));
        PlaceAttr place = buffer ? getPlace(buffer) : nullptr;
        if (place && place.getStorage() == Storage::Output && !isView(&op))
          ready.try_emplace(getWrittenState(entry, place.getIndex()), next);
      }
      next = numbers.lookup_or(&op, next);
    }
    // No op touches an empty tensor, which counts as ready at the end.
    for (const Result &result : getResults(entry))
      ready.try_emplace(result.getState(), launches.size());
  }
  return ready;
}

static Program::Frozen describeFrozen(FrozenOp op, const WeightLayout &weights) {
  Type stored = op.getValue().getType();
  std::optional<Program::FrozenLayout> layout;
  if (op.getOriginal())
    layout = {*op.getElement(),
              stored,
              llvm::to_vector(op.getSizes()),
              llvm::to_vector(op.getStrides()),
              op.getColumns(),
              op.getWidth(),
              op.getFlipped()};
  return {{op.getName().str(), op.getOriginal().value_or(stored), weights.getOffset(op.getValue())},
          op.getReplaced(),
          layout};
}

static Program::Training describeTraining(TrainingOp op, const WeightLayout &weights) {
  ModuleOp module = op.getParentOp();
  Program::Training training = {.loss = getOptionName(op.getLoss()).str(),
                                .reduction = stringifyLossReduction(op.getReduction()).str(),
                                .optimizer = stringifyOptimizer(op.getOptimizer()).str(),
                                .lossOutput = int64_t(op.getOutput()),
                                .onnxOffset = weights.getOffset(op.getOnnxAttr()),
                                .onnxBytes =
                                    op.getOnnxAttr() ? op.getOnnxAttr().getNumElements() : 0,
                                .variables = {},
                                .settings = {},
                                .frozen = {},
                                .adapters = {},
                                .dataFiles = {}};
  for (FrozenOp frozen : module.getOps<FrozenOp>())
    training.frozen.push_back(describeFrozen(frozen, weights));
  for (AdapterOp adapter : module.getOps<AdapterOp>())
    training.adapters.push_back({adapter.getName().str(), adapter.getWeight().str(),
                                 adapter.getAlpha().convertToDouble(),
                                 adapter.getDropout().convertToDouble(),
                                 adapter.getMerge().value_or(llvm::APFloat(0.0)).convertToDouble(),
                                 adapter.getMerge().has_value(), adapter.getTransposed()});
  if (mlir::ArrayAttr files = op.getDataFilesAttr())
    for (StringRef name : files.getAsValueRange<StringAttr>())
      training.dataFiles.push_back(name.str());
  DenseMap<StateAttr, int64_t> ready = findReadyLaunches(module);
  for (VariableOp variable : module.getOps<VariableOp>()) {
    SmallVector<int64_t> axes(variable.getAxes());
    if (axes.empty())
      axes = llvm::to_vector(llvm::seq(variable.getInitial().getShapedType().getRank()));
    training.variables.push_back(
        {{variable.getName().str(), variable.getType(), weights.getOffset(variable.getInitial())},
         axes,
         variable.getKind() == VariableKind::Parameter,
         ready.contains(variable.getState(Role::Pending)),
         ready.lookup(variable.getState(Role::Pending)),
         variable.getTorchName().value_or("").str(),
         variable.getTorchTransposed()});
  }
  for (StateLayout state(module); StringAttr name : state.settings.keys())
    training.settings.push_back(name.str());
  return training;
}

Program::Program(Mode mode, std::vector<std::string> resources, WeightLayout layout,
                 ModuleOp module)
    : mode(mode), resources(std::move(resources)), weights(std::move(layout)),
      symbols(getSymbols(module)) {
  for (func::FuncOp function : getEntryPoints(module))
    entryPoints.push_back(describeEntryPoint(function, weights));
  states = describeStates(getEntryPoints(module));
  SymbolTable functions(module);
  for (Operation *launch : getLaunches(module))
    launches.push_back(describeLaunch(launch, functions));
  module.walk([&](RequireOp check) { shapeChecks.push_back(describeShapeCheck(check)); });
  if (TrainingOp op = findTraining(module))
    training = describeTraining(op, weights);
}

} // namespace dropforge
