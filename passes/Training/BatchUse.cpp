#include "passes/Training/BatchUse.h"

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Scatter.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "dropforge/IR/Ops/Sort.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"

namespace dropforge {

static SmallVector<BlockArgument> getBatchedInputs(func::FuncOp function) {
  return llvm::filter_to_vector(function.getArguments(), [&](BlockArgument input) {
    return isGraphTensor(input.getType()) && getRank(input) > 0 &&
           !function.getArgAttr(input.getArgNumber(), defaultAttrName);
  });
}

/// The axes along which `op` combines the elements of its first operand.
static SmallVector<int64_t> getCombinedAxes(Operation *op) {
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return llvm::to_vector(reduce.getAxes());
  if (auto cumulate = dyn_cast<CumulateOp>(op))
    return {int64_t(cumulate.getAxis())};
  if (isa<SoftmaxOp, SortOp>(op))
    return {getRank(op->getOperand(0)) - 1};
  return {};
}

/// Indices and conditions are left out, since picking examples by a mask computes them from the
/// whole batch, and still leaves the examples apart.
static ValueRange getDataOperands(Operation *op) {
  if (isa<GatherOp, CheckOp>(op))
    return op->getOperands().take_front();
  if (isa<ScatterOp>(op))
    return op->getOperands().take_front(2);
  return op->getOperands().drop_front(isa<SelectOp>(op) ? 1 : 0);
}

BatchUse::BatchUse(func::FuncOp function) {
  findSymbols(function);
  for (BlockArgument input : getBatchedInputs(function))
    if (isFixed() || hasBatchAxis(input))
      facts[input] = {.varies = true, .readsExamples = true};
  for (BlockArgument input : function.getArguments())
    facts[input].needsModel = isa<KeyType>(input.getType());

  for (Operation &op : function.front()) {
    Facts inherited = inherit(&op);
    for (Value result : op.getResults()) {
      Facts &own = facts[result] = inherited;
      if (!isGraphTensor(result.getType()))
        continue;
      own.varies |= !isFixed() && hasBatchAxis(result);
      own.readsExamples |= isDataDependent(getShape(result));
      own.varies |= own.readsExamples;
      own.mixesExamples |= mixes(&op, result);
    }
  }
}

void BatchUse::findSymbols(func::FuncOp function) {
  SmallVector<BlockArgument> inputs = getBatchedInputs(function);
  auto leadsAnother = [&](const Dim &size) {
    return !size.isStatic() &&
           llvm::any_of(inputs, [&](Value input) { return getShape(input).front() == size; });
  };
  // Beside labels of [batch], an input of [time, batch] does not make `time` a batch too.
  for (BlockArgument input : inputs) {
    Shape shape = getShape(input);
    if (shape.front().isStatic() || llvm::any_of(llvm::drop_begin(shape), [&](const Dim &size) {
          return size != shape.front() && leadsAnother(size);
        }))
      continue;
    symbols.push_back(shape.front());
    countingInput = countingInput ? countingInput : input;
  }
  if (!countingInput && !inputs.empty())
    countingInput = inputs.front();
}

bool BatchUse::hasSymbol(const Dim &size) const {
  return llvm::any_of(symbols, [&](const Dim &symbol) { return size.dependsOn(symbol); });
}

bool BatchUse::isBatch(const Dim &size) const {
  return isFixed() ? size != 1 : hasSymbol(size) || size.isDataDependent();
}

bool BatchUse::hasBatchAxis(Value value) const {
  return isGraphTensor(value.getType()) &&
         llvm::any_of(getShape(value), [&](const Dim &size) { return isBatch(size); });
}

bool BatchUse::isPerExample(Value value) const {
  return hasBatchAxis(value) && (*this)[value].varies && !(*this)[value].mixesExamples;
}

BatchUse::Facts BatchUse::inherit(Operation *op) const {
  if (auto sizes = dyn_cast<DimOp>(op)) {
    ArrayRef<Dim> dims = sizes.getDims().getDims();
    bool counts =
        llvm::any_of(dims, [&](const Dim &dim) { return hasSymbol(dim) || dim.isDataDependent(); });
    return {.varies = counts, .readsExamples = isDataDependent(dims), .mixesExamples = counts};
  }
  Facts found;
  op->walk([&](Operation *nested) {
    found.needsModel |= isa<ReadOp>(nested);
    for (Value operand : nested->getOperands()) {
      Facts given = (*this)[operand];
      found.varies |= given.varies;
      found.readsExamples |= given.readsExamples;
      found.needsModel |= given.needsModel;
    }
    for (Value operand : getDataOperands(nested))
      found.mixesExamples |= (*this)[operand].mixesExamples;
  });
  return found;
}

bool BatchUse::mixes(Operation *op, Value result) const {
  auto isSymbolic = [&](const Dim &size) { return hasSymbol(size); };
  bool pairsExamples = llvm::count_if(getShape(result), isSymbolic) > 1;
  bool runsAlongBatch = llvm::any_of(getCombinedAxes(op), [&](int64_t axis) {
    return hasSymbol(getShape(op->getOperand(0))[axis]);
  });
  bool losesBatch = !hasBatchAxis(result) &&
                    llvm::any_of(op->getOperands(), [&](Value x) { return isPerExample(x); });
  return pairsExamples || runsAlongBatch || losesBatch || mixesFixedBatch(op, result);
}

std::optional<int64_t> BatchUse::findFixedAxis(Value value) const {
  if (getFixedSize().value_or(0) < 2 || !isGraphTensor(value.getType()) || !(*this)[value].varies)
    return std::nullopt;
  for (auto [axis, size] : llvm::enumerate(getShape(value)))
    if (size != 0 && mod(size, *getFixedSize()) == 0)
      return int64_t(axis) - getRank(value);
  return std::nullopt;
}

bool BatchUse::mixesFixedBatch(Operation *op, Value result) const {
  std::optional<int64_t> axis =
      op->getNumOperands() > 0 ? findFixedAxis(op->getOperand(0)) : std::nullopt;
  if (!axis)
    return false;
  if (isa<BroadcastOp>(op)) // As `x[None]` beside `x[:, None]` does.
    return findFixedAxis(result) != axis;
  if (isa<MatMulOp>(op)) // The examples are on the rows, and not on a batch of matrices.
    return *axis >= -2 && (*this)[op->getOperand(1)].readsExamples;
  return llvm::is_contained(getCombinedAxes(op), *axis + getRank(op->getOperand(0)));
}

std::optional<int64_t> BatchUse::getFixedSize() const {
  if (!isFixed() || !countingInput)
    return std::nullopt;
  Dim size = getShape(countingInput).front();
  return size.isStatic() ? std::optional(size.getConstantTerm()) : std::nullopt;
}

} // namespace dropforge
