#include "dropforge/Codegen/Program.h"

#include "codegen/KernelInfo.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/abi.h"

namespace dropforge {

WeightLayout::WeightLayout(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    for (unsigned argument : llvm::seq(function.getNumArguments()))
      add(function.getArgAttrOfType<ElementsAttr>(argument, defaultAttrName));
    // In the order of their readers, so that a run streams through them from front to back.
    for (Operation &op : function.getOps())
      for (Value operand : op.getOperands())
        if (auto constant = getViewedValue(operand).getDefiningOp<ConstantOp>())
          add(constant.getValue());
  }
  for (VariableOp variable : module.getOps<VariableOp>())
    add(variable.getInitial());
  if (TrainingOp training = findTraining(module)) {
    for (NamedAttribute weight : training.getReplacedWeights())
      add(cast<ElementsAttr>(weight.getValue()));
    add(training.getOnnxAttr());
  }
}

void WeightLayout::add(ElementsAttr value) {
  constexpr size_t comparedFirst = 1024;
  if (!value || offsets.contains(value))
    return;
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(value)) {
    ArrayRef<char> data = resource.getData();
    auto &alike = byFirstBytes[StringRef(data.data(), data.size()).take_front(comparedFirst)];
    for (DenseResourceElementsAttr other : alike)
      if (other.getData() == data) {
        offsets.try_emplace(value, getOffset(other));
        return;
      }
    alike.push_back(resource);
  }
  int64_t offset = offsets[distinct.emplace_back(value)] =
      int64_t(llvm::alignTo(bytes, bufferAlignment));
  bytes = offset + value.getNumElements() * getElementBytes(value.getType());
}

StateLayout::StateLayout(ModuleOp module) {
  for (VariableOp variable : module.getOps<VariableOp>())
    variables.try_emplace(variable.getNameAttr(), variables.size());
  module.walk([&](ReadOp read) {
    if (read.getState().getRole() == Role::Setting)
      settings.try_emplace(read.getState().getName(), settings.size());
  });
}

static std::string describeGuard(RequireOp guard) {
  constexpr std::array relations = {"==", "!=", "<", "<="};
  return withLocation(guard.getLoc(),
                      formatv("{0}, which requires {1} {2} {3}", guard.getMessage(),
                              guard.getLhs().str(), relations[size_t(guard.getPredicate())],
                              guard.getRhs().str()));
}

static Program::EntryPoint describeEntryPoint(func::FuncOp function, const WeightLayout &weights) {
  Program::EntryPoint entry;
  entry.name = function.getName();
  for (auto [position, type] : llvm::enumerate(function.getArgumentTypes())) {
    auto name = function.getArgAttrOfType<StringAttr>(position, nameAttrName);
    if (isGraphTensor(type))
      entry.inputs.push_back({name ? name.str() : "input" + std::to_string(position), type,
                              weights.getOffset(function.getArgAttr(position, defaultAttrName))});
  }
  for (const Result &result : getResults(function))
    if (!result.getState())
      entry.outputs.push_back({result.getName().str(), result.value.getType()});
  return entry;
}

static Program::Launch describeLaunch(Operation *op) {
  size_t bufferCount = op->getNumOperands() + op->getNumResults();
  if (auto launch = dyn_cast<LaunchOp>(op)) {
    auto checks = launch.getChecks().getAsValueRange<StringAttr>();
    auto kinds = llvm::map_to_vector(llvm::seq(launch.getChecks().size()), [&](int64_t check) {
      return int64_t(llvm::is_contained(launch.getFloatChecks(), check) ? DF_CHECK_FINITE
                                                                        : DF_CHECK_VALID);
    });
    return {launch.getKernel().str(),
            launch.getNodes().str(),
            bufferCount,
            {checks.begin(), checks.end()},
            kinds,
            {}};
  }
  auto call = cast<LibraryCallOp>(op);
  Program::Launch launch = {stringifyRoutine(call.getRoutine()).str(),
                            printable(getNodeName(op->getLoc()).value_or("")),
                            bufferCount,
                            {},
                            {},
                            {}};
  for (NamedAttribute parameter : call.getParameters())
    launch.parameters.emplace_back(parameter.getName().str(),
                                   LibraryCallOp::encode(parameter.getValue()).size());
  return launch;
}

/// For each state that an entry point writes, the first launch after the last op that touches it.
static DenseMap<StateAttr, int64_t> findWhenStateIsReady(ModuleOp module) {
  SmallVector<Operation *> launches = getLaunches(module);
  DenseMap<Operation *, int64_t> numbers;
  for (Operation *launch : launches)
    numbers.try_emplace(launch, numbers.size());

  DenseMap<StateAttr, int64_t> ready;
  for (func::FuncOp entry : getEntryPoints(module)) {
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
    // An empty tensor needs no kernel.
    for (const Result &result : getResults(entry))
      ready.try_emplace(result.getState(), launches.size());
  }
  return ready;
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
                                .replaced = {}};
  for (NamedAttribute weight : op.getReplacedWeights())
    training.replaced.push_back({weight.getName().str(),
                                 cast<ElementsAttr>(weight.getValue()).getType(),
                                 weights.getOffset(weight.getValue())});
  DenseMap<StateAttr, int64_t> ready = findWhenStateIsReady(module);
  for (VariableOp variable : module.getOps<VariableOp>()) {
    SmallVector<int64_t> axes(variable.getAxes());
    if (axes.empty())
      axes = llvm::to_vector(llvm::seq(variable.getInitial().getShapedType().getRank()));
    training.variables.push_back(
        {{variable.getName().str(), variable.getType(), weights.getOffset(variable.getInitial())},
         axes,
         variable.getKind() == VariableKind::Parameter,
         ready.contains(variable.getState(Role::Pending)),
         int64_t(variable.getOnnxOffset()),
         ready.lookup(variable.getState(Role::Pending))});
  }
  for (StateLayout state(module); StringAttr name : state.settings.keys())
    training.settings.push_back(name.str());
  return training;
}

Program::Program(Mode mode, std::vector<std::string> resources, ModuleOp module)
    : mode(mode), resources(std::move(resources)), weights(module), symbols(getSymbols(module)) {
  for (func::FuncOp function : getEntryPoints(module))
    entryPoints.push_back(describeEntryPoint(function, weights));
  llvm::append_range(launches, llvm::map_range(getLaunches(module), describeLaunch));
  module.walk([&](RequireOp guard) { guards.push_back(describeGuard(guard)); });
  if (TrainingOp op = findTraining(module))
    training = describeTraining(op, weights);
}

} // namespace dropforge
