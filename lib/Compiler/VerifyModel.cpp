#include "lib/Compiler/VerifyModel.h"

namespace dropforge {
namespace {

LogicalResult verifySignature(func::FuncOp function, ArrayRef<Dim> symbols) {
  for (BlockArgument argument : function.getArguments()) {
    if (isa<KeyType>(argument.getType()) && argument == function.getArguments().back())
      continue;
    auto isPlain = [&](const Dim &dim) {
      return dim.isStatic() || llvm::is_contained(symbols, dim);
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

LogicalResult verifyOps(func::FuncOp function, ArrayRef<Dim> symbols) {
  std::optional<std::string> unbound;
  auto checkDims = [&](ArrayRef<Dim> dims) {
    for (const Dim &dim : dims)
      dim.forEachVariable([&](const Atom &symbol) {
        if (!llvm::is_contained(symbols, Dim::symbol(symbol.name)))
          unbound = symbol.name;
      });
  };
  AttrTypeWalker walker;
  walker.addWalk([&](DimsAttr dims) { checkDims(dims.getDims()); });
  walker.addWalk([&](WindowAttr window) {
    checkDims(window.getLow());
    checkDims(window.getHigh());
  });
  auto verifyOp = [&](Operation *op) -> WalkResult {
    walker.walk(op->getAttrDictionary());
    for (Type type : op->getResultTypes())
      walker.walk(type);
    if (unbound)
      return op->emitOpError() << "uses the symbol " << quote(*unbound) << ", which no input has";
    if (!isa<func::ReturnOp>(op) && !isa<DropforgeDialect>(op->getDialect()))
      return op->emitOpError("is not in the df dialect");
    return isa<LaunchOp>(op) ? op->emitOpError("belongs to a later stage") : WalkResult::advance();
  };
  return failure(function.getBody().walk(verifyOp).wasInterrupted());
}

/// Each read and each write must be of a variable, and of its type.
LogicalResult verifyState(ModuleOp module) {
  DenseMap<StringAttr, Type> types;
  for (VariableOp variable : module.getOps<VariableOp>())
    if (!types.try_emplace(variable.getNameAttr(), variable.getType()).second ||
        !findTraining(module))
      return variable.emitOpError("needs a name of its own, and a 'df.training' beside it");
  auto check = [&](Operation *op, StateAttr state, Type type) -> LogicalResult {
    bool isSetting = state.getRole() == Role::Setting;
    bool isInference = op->getParentOfType<func::FuncOp>() == module.lookupSymbol(mainName);
    if (type == (isSetting ? getTensorType({}, Float64Type::get(op->getContext()))
                           : types.lookup(state.getName())) &&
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

} // namespace

LogicalResult verifyModel(ModuleOp module) {
  if (failed(getMain(module)) || failed(getMode(module)))
    return failure();
  DenseSet<StringRef> steps;
  module.walk([&](RepeatOp repeat) { steps.insert(repeat.getStep()); });
  SmallVector<Dim> symbols = getSymbols(module);
  for (Operation &op : *module.getBody()) {
    if (isa<TrainingOp, VariableOp>(op))
      continue;
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function || !function.getBody().hasOneBlock() ||
        (function.isPublic() ? function.getName() != mainName && !findTraining(module)
                             : !steps.contains(function.getName())))
      return op.emitOpError(
          "cannot be compiled: a model holds only '@main', and what it repeats or trains with");
    if ((function.isPublic() && failed(verifySignature(function, symbols))) ||
        failed(verifyOps(function, symbols)))
      return failure();
  }
  return verifyState(module);
}

} // namespace dropforge
