#include "lib/Compiler/VerifyModel.h"

#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/IR/SessionState.h"
#include "dropforge/IR/Symbols.h"
#include "lib/Support/Adapters.h"

namespace dropforge {
namespace {

LogicalResult verifySignature(func::FuncOp function) {
  for (BlockArgument argument : function.getArguments()) {
    if (isa<KeyType>(argument.getType()) && argument == function.getArguments().back())
      continue;
    auto isPlain = [](const Dim &dim) {
      return dim.isStatic() || (dim.getAsAtom() && dim.getAsAtom()->kind == Atom::Symbol);
    };
    if (!isGraphTensor(argument.getType()) || !llvm::all_of(getShape(argument), isPlain))
      return emitError(argument.getLoc())
             << "an input must be a tensor whose sizes are numbers or symbols, but is "
             << argument.getType();
  }
  if (function.getNumResults() == 0 || !llvm::all_of(function.getResultTypes(), isGraphTensor))
    return function.emitError("a model must return one or more tensors");
  return success();
}

/// The runtime reads the names and the element types of a variant's tensors from `main`.
LogicalResult verifyVariant(func::FuncOp function, func::FuncOp main) {
  auto agree = [](Type lhs, Type rhs) {
    return getElementTypeOrSelf(lhs) == getElementTypeOrSelf(rhs);
  };
  auto getTensors = [](func::FuncOp own) {
    return llvm::filter_to_vector(own.getArgumentTypes(), isGraphTensor);
  };
  if (isInVariant(function) &&
      (!llvm::equal(getTensors(function), getTensors(main), agree) ||
       !llvm::equal(function.getResultTypes(), main.getResultTypes(), agree)))
    return function.emitError(
        "a variant must have the inputs and outputs of '@main', but for their shapes");
  return success();
}

/// All variants must store the same states in the same way, and the runtime must be able to find
/// the shape of each after a reset.
LogicalResult verifySessionStates(func::FuncOp function, func::FuncOp main) {
  SmallVector<SessionState> states = getSessionStates(function);
  if (!states.empty() && findTraining(cast<ModuleOp>(function->getParentOp())))
    return function.emitError("a module that trains cannot keep state in the session");
  if (!std::ranges::equal(states, getSessionStates(main), {}, &SessionState::growingAxis,
                          &SessionState::growingAxis))
    return function.emitError(
        "a variant must have the states of '@main', growing along the same axes");
  for (const SessionState &state : function == main ? ArrayRef(states) : ArrayRef<SessionState>()) {
    ArrayRef<Type> inputs = main.getArgumentTypes().take_front(states.front().past.getArgNumber());
    for (auto [axis, size, initial] : llvm::enumerate(getShape(state.past), state.initialShape))
      if (state.growingAxis && axis == 0 ? size.isStatic() || initial != 0
          : size.isStatic()              ? initial != size
                                         : !findSizeSource(initial, inputs))
        return emitError(state.past.getLoc())
               << "axis " << axis << " of a state cannot start with the size " << initial.str();
  }
  return success();
}

/// Checks that the ops of `block` are `df` ops, and that each symbol is bound once, before its
/// uses. `bound` has the symbols that are known on entry. Loop bodies are checked too, outlined or
/// not.
LogicalResult verifyOps(Block &block, std::set<Dim> bound) {
  for (Operation &op : block) {
    if (!isa<func::ReturnOp>(op) && !isa<DropforgeDialect>(op.getDialect()))
      return op.emitOpError("is not in the df dialect");
    if (isa<LaunchOp>(op))
      return op.emitOpError("belongs to a later stage");
    Shape forBody = getSymbolsBoundForBody(&op), after = getSymbolsBoundAfter(&op);
    for (const Dim &symbol : llvm::concat<Dim>(forBody, after))
      if (llvm::any_of(bound, [&](const Dim &other) {
            return other.getAsAtom()->name == symbol.getAsAtom()->name;
          }))
        return op.emitOpError() << "binds " << symbol.str() << ", whose name is taken";
    if (func::FuncOp step = getStep(&op); step || op.getNumRegions() > 0) {
      std::set<Dim> inside = bound;
      inside.insert(forBody.begin(), forBody.end());
      if (failed(verifyOps(step ? step.front() : op.getRegion(0).front(), inside)))
        return failure();
    }
    bound.insert(after.begin(), after.end());
    std::optional<Dim> unbound;
    forEachSymbol(&op, [&](const Dim &symbol) {
      if (!bound.contains(symbol) && !llvm::is_contained(forBody, symbol))
        unbound = symbol;
    });
    if (unbound)
      return op.emitOpError() << "uses the symbol " << quote(unbound->getAsAtom()->name)
                              << ", which "
                              << (unbound->isDataDependent() ? "is not bound" : "no input has");
  }
  return success();
}

/// Checks that each read and write of training state names a declared variable, and has its type.
/// `@main` may only read values.
LogicalResult verifyState(ModuleOp module) {
  DenseMap<StringAttr, Type> types;
  for (VariableOp variable : module.getOps<VariableOp>())
    if (!types.try_emplace(variable.getNameAttr(), variable.getType()).second ||
        !findTraining(module))
      return variable.emitOpError("needs a name of its own, and a 'df.training' beside it");
  RankedTensorType block = getParameterBlockType(module);
  types.try_emplace(StringAttr::get(module.getContext()), block);
  auto isSettingType = [&](StringRef name, Type type) {
    Type element = getElementTypeOrSelf(type);
    if (name == lineOwnersName)
      return block && type == getTensorType({block.getDimSize(0)},
                                            IntegerType::get(module.getContext(), 32));
    return (element.isF64() || element.isF32()) &&
           (type == getTensorType({}, element) ||
            (block && type == getSettingListType(module, element)));
  };
  auto check = [&](Operation *op, StateAttr state, Type type) -> LogicalResult {
    bool isInference = op->getParentOfType<func::FuncOp>() == module.lookupSymbol(mainName);
    if ((state.getRole() == Role::Setting ? isSettingType(state.getName(), type)
                                          : type == types.lookup(state.getName())) &&
        (!isInference || (isa<ReadOp>(op) && state.getRole() == Role::Value)))
      return success();
    return op->emitOpError() << "cannot use " << state << " as a " << type << " here";
  };
  auto checkOp = [&](Operation *op) -> WalkResult {
    if (auto read = dyn_cast<ReadOp>(op))
      return check(op, read.getState(), read.getType());
    if (isa<func::ReturnOp>(op))
      for (const Result &result : getResults(cast<func::FuncOp>(op->getParentOp())))
        if (result.getState() && failed(check(op, result.getState(), result.value.getType())))
          return failure();
    return success();
  };
  return failure(module.walk(checkOp).wasInterrupted());
}

/// Checks that the runtime can merge each adapter: its factors are `f32` variables whose product is
/// as large as its weight.
LogicalResult verifyAdapters(ModuleOp module) {
  llvm::StringMap<ShapedType> variables, frozen;
  for (VariableOp variable : module.getOps<VariableOp>())
    variables[variable.getName()] = variable.getInitial().getShapedType();
  for (FrozenOp weight : module.getOps<FrozenOp>())
    frozen[weight.getName()] = weight.getValue().getShapedType();
  for (AdapterOp adapter : module.getOps<AdapterOp>()) {
    ShapedType a = variables.lookup((adapter.getName() + adapterSuffixA).str()),
               b = variables.lookup((adapter.getName() + adapterSuffixB).str()),
               weight = adapter.getMerge() ? frozen.lookup(adapter.getWeight()) : nullptr;
    auto isFactor = [](ShapedType type) {
      return type && type.getElementType().isF32() && type.getRank() > 0 &&
             type.getNumElements() > 0;
    };
    if (!isFactor(a) || !isFactor(b))
      return adapter.emitOpError("needs its two factors as variables of f32");
    int64_t rank = a.getDimSize(0);
    if (weight &&
        (!isWideFloat(weight) || b.getNumElements() % rank != 0 ||
         weight.getNumElements() != a.getNumElements() / rank * (b.getNumElements() / rank)))
      return adapter.emitOpError("cannot be merged into a ") << weight;
  }
  return success();
}

} // namespace

LogicalResult verifyModel(ModuleOp module) {
  if (failed(getMain(module)) || failed(getMode(module)))
    return failure();
  DenseSet<Operation *> steps;
  module.walk([&](Operation *op) { steps.insert(getStep(op)); });
  SmallVector<Dim> symbols = getSymbols(module);
  llvm::erase_if(symbols, std::mem_fn(&Dim::isDataDependent));
  for (Operation &op : *module.getBody()) {
    if (isa<TrainingOp, VariableOp, FrozenOp, AdapterOp>(op))
      continue;
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function || !function.getBody().hasOneBlock() ||
        (function.isPublic()
             ? function.getName() != mainName && isInVariant(function) == bool(findTraining(module))
             : !steps.contains(function)))
      return op.emitOpError(
          "cannot be compiled: a model holds only '@main', its loops' bodies, and "
          "its variants or its training functions");
    if (function.isPublic() &&
        (failed(verifySignature(function)) || failed(verifyVariant(function, *getMain(module))) ||
         failed(verifySessionStates(function, *getMain(module))) ||
         failed(verifyOps(function.front(), {symbols.begin(), symbols.end()}))))
      return failure();
  }
  return failure(failed(verifyState(module)) || failed(verifyAdapters(module)));
}

} // namespace dropforge
