#include "passes/Training/BatchAnalysis.h"

#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/LayerNorm.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Pool.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Scatter.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "dropforge/IR/Ops/Sort.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"

namespace dropforge {

/// The inputs that may hold examples: neither scalars, nor weights with a default.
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
  if (isa<LayerNormOp, SoftmaxOp, SortOp>(op))
    return {getRank(op->getOperand(0)) - 1};
  // A leading op that this analysis does not know may combine along any axis.
  if (isa<LeadingOpInterface>(op) && !isa<ConvOp, MatMulOp, PoolOp, ScatterOp>(op))
    return llvm::to_vector(llvm::seq(getRank(op->getOperand(0))));
  return {};
}

/// The operands whose values end up in the result of `op`. Indices and conditions are left out.
/// Picking examples by a mask computes the indices from the whole batch, but each element that is
/// picked still belongs to one example.
static ValueRange getDataOperands(Operation *op) {
  if (isa<GatherOp, CheckOp>(op))
    return op->getOperands().take_front();
  if (isa<ScatterOp>(op))
    return op->getOperands().take_front(2);
  return op->getOperands().drop_front(isa<SelectOp>(op) ? 1 : 0);
}

BatchAnalysis::BatchAnalysis(func::FuncOp function) {
  findBatchSymbols(function);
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

void BatchAnalysis::findBatchSymbols(func::FuncOp function) {
  SmallVector<BlockArgument> inputs = getBatchedInputs(function);
  auto startsAnInput = [&](const Dim &size) {
    return !size.isStatic() &&
           llvm::any_of(inputs, [&](Value input) { return getShape(input).front() == size; });
  };
  // An input's first size is no batch symbol if a later one of its sizes starts another input. With
  // inputs of [time, batch] and [batch], only `batch` is one.
  for (BlockArgument input : inputs) {
    Shape shape = getShape(input);
    if (shape.front().isStatic() || llvm::any_of(llvm::drop_begin(shape), [&](const Dim &size) {
          return size != shape.front() && startsAnInput(size);
        }))
      continue;
    batchSymbols.push_back(shape.front());
    countingInput = countingInput ? countingInput : input;
  }
  if (!countingInput && !inputs.empty())
    countingInput = inputs.front();
}

bool BatchAnalysis::hasBatchSymbol(const Dim &size) const {
  return llvm::any_of(batchSymbols, [&](const Dim &symbol) { return size.dependsOn(symbol); });
}

bool BatchAnalysis::isBatch(const Dim &size) const {
  return isFixed() ? size != 1 : hasBatchSymbol(size) || size.isDataDependent();
}

bool BatchAnalysis::hasBatchAxis(Value value) const {
  return isGraphTensor(value.getType()) &&
         llvm::any_of(getShape(value), [&](const Dim &size) { return isBatch(size); });
}

bool BatchAnalysis::isPerExample(Value value) const {
  return hasBatchAxis(value) && (*this)[value].varies && !(*this)[value].mixesExamples;
}

BatchAnalysis::Facts BatchAnalysis::inherit(Operation *op) const {
  if (auto sizes = dyn_cast<DimOp>(op)) {
    ArrayRef<Dim> dims = sizes.getDims().getDims();
    bool countsExamples = llvm::any_of(
        dims, [&](const Dim &dim) { return hasBatchSymbol(dim) || dim.isDataDependent(); });
    return {.varies = countsExamples,
            .readsExamples = isDataDependent(dims),
            .mixesExamples = countsExamples};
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

bool BatchAnalysis::mixes(Operation *op, Value result) const {
  auto isSymbolic = [&](const Dim &size) { return hasBatchSymbol(size); };
  // A result of [batch, batch], as a contrastive loss has, pairs each example with each other.
  bool pairsExamples = llvm::count_if(getShape(result), isSymbolic) > 1;
  bool runsAlongBatch = llvm::any_of(getCombinedAxes(op), [&](int64_t axis) {
    return hasBatchSymbol(getShape(op->getOperand(0))[axis]);
  });
  bool losesBatch = !hasBatchAxis(result) &&
                    llvm::any_of(op->getOperands(), [&](Value x) { return isPerExample(x); });
  return pairsExamples || runsAlongBatch || losesBatch || mixesFixedBatch(op, result);
}

std::optional<int64_t> BatchAnalysis::findFixedAxis(Value value) const {
  if (getFixedSize().value_or(0) < 2 || !isGraphTensor(value.getType()) || !(*this)[value].varies)
    return std::nullopt;
  for (auto [axis, size] : llvm::enumerate(getShape(value)))
    if (size != 0 && mod(size, *getFixedSize()) == 0)
      return int64_t(axis) - getRank(value);
  return std::nullopt;
}

bool BatchAnalysis::mixesFixedBatch(Operation *op, Value result) const {
  std::optional<int64_t> axis =
      op->getNumOperands() > 0 ? findFixedAxis(op->getOperand(0)) : std::nullopt;
  if (!axis)
    return false;
  // A broadcast that moves the batch's axis prepares all pairs, as in `x[None] - x[:, None]`.
  if (isa<BroadcastOp>(op))
    return findFixedAxis(result) != axis;
  // A matmul of two tensors of examples mixes them, unless each example is a matrix of its own.
  if (isa<MatMulOp>(op))
    return *axis >= -2 && (*this)[op->getOperand(1)].readsExamples;
  return llvm::is_contained(getCombinedAxes(op), *axis + getRank(op->getOperand(0)));
}

std::optional<int64_t> BatchAnalysis::getFixedSize() const {
  if (!isFixed() || !countingInput)
    return std::nullopt;
  Dim size = getShape(countingInput).front();
  return size.isStatic() ? std::optional(size.getConstantTerm()) : std::nullopt;
}

} // namespace dropforge
