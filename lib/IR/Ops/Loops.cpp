#include "dropforge/IR/Ops/Loops.h"

#include "dropforge/IR/Ops/Kernels.h" // A df.yield may end a df.fused.
#include "lib/IR/Ops/Definition.h"

namespace dropforge {
namespace {

bool isStackOf(const Dim &steps, Type stack, Type item) {
  Shape shape = isGraphTensor(item) ? getShape(item) : Shape();
  shape.insert(shape.begin(), steps);
  return isGraphTensor(item) && stack == getTensorType(shape, getElementTypeOrSelf(item));
}

/// Checks either form of a scan against the type of one step.
LogicalResult expectSteps(auto op, size_t shared, TypeRange arguments, TypeRange yielded) {
  TypeRange inputs = op->getOperandTypes(), results = op->getResultTypes();
  size_t carried = op.getCarried(), unstacked = op.getInPlace() ? carried : 0;
  if (results.size() <= unstacked || cast<ShapedType>(results.back()).getRank() == 0 ||
      carried + shared > inputs.size() || carried > results.size() ||
      arguments.size() != inputs.size() || yielded.size() != results.size())
    return op->emitOpError("needs an argument for each input, and a stack for each yielded value");
  Dim steps = getShape(results.back()).front();
  auto isStack = std::bind_front(isStackOf, steps);
  for (auto [position, input, argument] : llvm::enumerate(inputs, arguments)) {
    bool isSequence = carried <= position && position + shared < inputs.size();
    if (isSequence ? !isStack(input, argument) : input != argument)
      return op->emitOpError() << "input " << position << " does not fit the step's " << argument;
  }
  if (!llvm::equal(results.drop_front(unstacked), yielded.drop_front(unstacked), isStack) ||
      !llvm::equal(results.take_front(unstacked), yielded.take_front(unstacked)) ||
      !llvm::equal(yielded.take_front(carried), inputs.take_front(carried)))
    return op->emitOpError("must stack what its steps yield, with the carried values first");
  return success();
}

/// Checks either form of a while loop against the type of one step.
template <typename Op>
LogicalResult expectIterations(Op op, size_t shared, TypeRange arguments, TypeRange yielded) {
  TypeRange inputs = op->getOperandTypes(), results = op->getResultTypes();
  ArrayRef<Dim> sizes = op.getSizes().getDims(), finals = op.getFinals().getDims();
  auto isDataDependentSize = [](const Dim &dim) {
    return dim.getAsAtom() && dim.getAsAtom()->kind == Atom::DataDependentSize;
  };
  if (sizes.empty() || sizes.size() != finals.size() || !llvm::all_of(sizes, isDataDependentSize) ||
      !llvm::all_of(finals, isDataDependentSize))
    return op.emitOpError("needs a data-dependent size for the iteration count, and a final one "
                          "for each of its sizes");
  size_t carried = inputs.size() - shared;
  if (shared >= inputs.size() || carried > results.size() || arguments.size() != inputs.size() ||
      yielded.size() != results.size() || arguments.take_back(shared) != inputs.take_back(shared) ||
      arguments[0] != getTensorType({}, IntegerType::get(op.getContext(), 1)))
    return op.emitOpError("needs a condition, an argument for each input, and a result for each "
                          "yielded value");
  // The type of a carried argument, with the sizes that vary taken from `other`.
  auto fits = [&](Type argument, Type other) {
    if (!isGraphTensor(argument) || !isGraphTensor(other))
      return false;
    Shape shape = getShape(argument);
    for (auto [size, own] : llvm::zip(shape, getShape(other)))
      if (llvm::is_contained(sizes.drop_front(), size))
        size = own;
    return other == getTensorType(shape, getElementTypeOrSelf(argument));
  };
  Shape varying;
  for (size_t position : llvm::seq(carried)) {
    Type argument = arguments[position];
    if (!fits(argument, inputs[position]) || !fits(argument, yielded[position]) ||
        !fits(argument, results[position]))
      return op.emitOpError() << "value " << position << " does not keep the type " << argument;
    for (auto [size, last] : llvm::zip(getShape(argument), getShape(results[position])))
      if (llvm::is_contained(sizes, size))
        varying.append({size, last});
  }
  Shape declared;
  for (auto [size, last] : llvm::drop_begin(llvm::zip(sizes, finals)))
    declared.append({size, last});
  if (varying != declared)
    return op.emitOpError("must list each axis that varies, in order");
  if (!llvm::equal(results.drop_front(carried), yielded.drop_front(carried),
                   std::bind_front(isStackOf, finals.front())))
    return op.emitOpError("must stack the yielded values that it does not carry");
  return success();
}

FailureOr<TypeRange> getYieldedTypes(Operation *loop) {
  Block &body = loop->getRegion(0).front();
  if (body.empty() || !isa<YieldOp>(body.back()))
    return loop->emitOpError("body must end in a 'df.yield'");
  return TypeRange(body.back().getOperands());
}

template <typename Op>
FailureOr<FunctionType> getStepType(Op op, mlir::SymbolTableCollection &symbols) {
  auto step = symbols.lookupNearestSymbolFrom<func::FuncOp>(op, op.getStepAttr());
  // Requiring the function to be defined before its caller rules out recursion.
  if (!step || step.isExternal() || step->getBlock() != op->getParentOp()->getBlock() ||
      !step->isBeforeInBlock(op->getParentOp()))
    return op.emitOpError() << "calls " << op.getStepAttr() << ", which is not defined before it";
  if (failed(expectPlaces(op, op.getPlacesAttr())))
    return failure();
  return step.getFunctionType();
}

} // namespace

LogicalResult ScanOp::verifyRegions() {
  if (getInputs().size() <= getCarried())
    return emitOpError("needs a sequence");
  FailureOr<TypeRange> yielded = getYieldedTypes(*this);
  return failed(yielded) ? failure()
                         : expectSteps(*this, 0, getBody()->getArgumentTypes(), *yielded);
}

LogicalResult WhileOp::verifyRegions() {
  FailureOr<TypeRange> yielded = getYieldedTypes(*this);
  return failed(yielded) ? failure()
                         : expectIterations(*this, 0, getBody()->getArgumentTypes(), *yielded);
}

LogicalResult OutlinedScanOp::verifySymbolUses(mlir::SymbolTableCollection &symbols) {
  FailureOr<FunctionType> step = getStepType(*this, symbols);
  return failed(step) ? failure()
                      : expectSteps(*this, getShared(), step->getInputs(), step->getResults());
}

LogicalResult OutlinedWhileOp::verifySymbolUses(mlir::SymbolTableCollection &symbols) {
  FailureOr<FunctionType> step = getStepType(*this, symbols);
  return failed(step) ? failure()
                      : expectIterations(*this, getShared(), step->getInputs(), step->getResults());
}

SmallVector<Value> getCapturedValues(Operation *op) {
  DenseSet<Block *> inside;
  SetVector<Value> read;
  for (Region &region : op->getRegions())
    region.walk([&](Block *block) {
      inside.insert(block);
      for (Operation &inner : *block)
        read.insert_range(inner.getOperands());
    });
  return llvm::filter_to_vector(
      read, [&](Value value) { return !inside.contains(value.getParentBlock()); });
}

func::FuncOp getStep(Operation *op) {
  if (!isa<OutlinedScanOp, OutlinedWhileOp>(op))
    return nullptr;
  return SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
      op, op->getAttrOfType<mlir::FlatSymbolRefAttr>("step"));
}

static const RegisterOps<ScanOp, WhileOp, YieldOp, OutlinedScanOp, OutlinedWhileOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Loops.cpp.inc"
