#include "passes/Attention/ScorePath.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "passes/NanGuard.h"
#include "passes/Remarks.h"

namespace dropforge {
namespace {

/// The most ops between a softmax and either matmul.
constexpr int maxSteps = 24;

bool isComputedPerElement(Operation *op) {
  return isa<FusibleOpInterface>(op) && !isa<LeadingOpInterface>(op);
}

/// Whether `matmul` multiplies two activations, and not one by a weight.
bool isBetweenActivations(MatMulOp matmul) {
  return !isa_and_nonnull<ConstantOp, ReadOp>(getRearrangedValue(matmul.getRhs()).getDefiningOp());
}

/// Matches `x - broadcast(max(x))` over the last axis, which some models put before the softmax.
bool subtractsRowMaximum(Operation *op) {
  auto difference = dyn_cast<BinaryOp>(op);
  if (!difference || difference.getKind() != BinaryKind::Sub)
    return false;
  Value shift = difference.getRhs();
  while (shift.hasOneUse() && isa_and_nonnull<BroadcastOp, DetachOp>(shift.getDefiningOp()))
    shift = shift.getDefiningOp()->getOperand(0);
  auto maximum = shift.getDefiningOp<ReduceOp>();
  return maximum && shift.hasOneUse() && maximum.getKind() == ReduceKind::Max &&
         maximum.getInput() == difference.getLhs() &&
         maximum.getAxes() == ArrayRef<int64_t>(getRank(shift) - 1);
}

/// Searches the ops that `next` leads to from `start`, nearest first, for a matmul of activations.
bool reachesMatMul(Operation *start, function_ref<SmallVector<Operation *>(Operation *)> next) {
  SetVector<Operation *> found(llvm::from_range, next(start));
  for (size_t position = 0; position < std::min<size_t>(found.size(), 4 * size_t(maxSteps));
       ++position) {
    if (auto matmul = dyn_cast<MatMulOp>(found[position]); matmul && isBetweenActivations(matmul))
      return true;
    if (isComputedPerElement(found[position]))
      found.insert_range(next(found[position]));
  }
  return false;
}

SmallVector<Operation *> getReaders(Operation *op) { return llvm::to_vector(op->getUsers()); }

SmallVector<Operation *> getProducers(Operation *op) {
  SmallVector<Operation *> producers;
  for (Value operand : op->getOperands())
    if (Operation *producer = operand.getDefiningOp())
      producers.push_back(producer);
  return producers;
}

/// Names something that reads `value` beside the ops that lead to the attention's `next`.
NearMiss describeOtherReader(Value value, Operation *next, StringRef what) {
  auto other = llvm::find_if(value.getUsers(), [&](Operation *user) { return user != next; });
  if (other != value.user_end() && other->hasTrait<mlir::OpTrait::IsTerminator>())
    return formatv("its {0} are also an output", what);
  return formatv("{0} also reads its {1}", describeNode(other == value.user_end() ? next : *other),
                 what);
}

class PathFinder {
public:
  /// Follows `scores`, which `reader` reads `uses` times, back to the matmul that they come from.
  bool traceBack(Value scores, Operation *reader, unsigned uses = 1, int depth = 0) {
    Operation *op = scores.getDefiningOp();
    if (!op || depth == maxSteps || op->getBlock() != reader->getBlock())
      return false;
    auto matmul = dyn_cast<MatMulOp>(op);
    if (matmul ? !isBetweenActivations(matmul) : !isComputedPerElement(op))
      return false;
    if (scores.getNumUses() != uses) {
      if (matmul || reachesMatMul(op, getProducers))
        miss = describeOtherReader(scores, reader, "scores");
      return false;
    }
    if (matmul) {
      path.products = matmul;
      return true;
    }
    if (subtractsRowMaximum(op))
      return traceBack(op->getOperand(0), op, 2, depth + 1);
    for (OpOperand &operand : op->getOpOperands())
      if (traceBack(operand.get(), op, 1, depth + 1)) {
        path.steps.push_back({op, operand.getOperandNumber()});
        return true;
      }
    return false;
  }

  /// Follows `weights` on to the matmul with the values.
  bool traceOn(Value weights) {
    for (int depth = 0; depth < maxSteps; ++depth) {
      if (SelectOp guard = findNanGuard(weights); guard && guard.getCondition().hasOneUse()) {
        path.steps.push_back({guard, 2});
        weights = guard;
        continue;
      }
      Operation *op = *weights.user_begin();
      if (!weights.hasOneUse()) {
        auto next = llvm::find_if(weights.getUsers(), [](Operation *user) {
          return isa<MatMulOp>(user) || reachesMatMul(user, getReaders);
        });
        miss = describeOtherReader(weights, next == weights.user_end() ? op : *next, "weights");
        return false;
      }
      unsigned operand = weights.use_begin()->getOperandNumber();
      if (op->getBlock() != weights.getParentBlock())
        break;
      if (auto matmul = isMatrixTranspose(op) ? getOnlyUser<MatMulOp>(op->getResult(0)) : nullptr;
          matmul && matmul.getRhs() == op->getResult(0) && matmul->getBlock() == op->getBlock()) {
        path.weighing = matmul;
        return path.isTransposed = true;
      }
      if (path.weighing = dyn_cast<MatMulOp>(op); path.weighing) {
        miss = "its weights are the second operand of " + describeNode(op) + ", and not the first";
        return operand == 0;
      }
      if (!isComputedPerElement(op) || op->getResult(0).use_empty())
        break;
      path.steps.push_back({op, operand});
      weights = op->getResult(0);
    }
    miss = "its weights do not go straight to the matmul with the values";
    return false;
  }

  ScorePath path;
  NearMiss miss = "its scores do not come straight from the matmul of queries and keys";
};

} // namespace

std::variant<ScorePath, NearMiss> findScorePath(SoftmaxOp softmax) {
  if (softmax.getLog() || !reachesMatMul(softmax, getReaders) ||
      !reachesMatMul(softmax, getProducers))
    return NearMiss();
  PathFinder finder;
  if (!finder.traceBack(softmax.getInput(), softmax))
    return finder.miss;
  finder.path.steps.push_back({softmax, 0});
  if (!finder.traceOn(softmax))
    return finder.miss;
  return finder.path;
}

} // namespace dropforge
