// Repeats ops of the forward pass in the backward pass, so that their results need not be kept.

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/IR/Symbols.h"
#include "dropforge/Passes/Training.h"
#include "mlir/IR/IRMapping.h"
#include "passes/Training/Checkpoints.h"
#include "passes/TypicalSizes.h"
#include "llvm/ADT/MapVector.h"

namespace dropforge {

#define GEN_PASS_DEF_RECOMPUTE
#include "dropforge/Passes/Training.h.inc"

namespace {

SmallVector<Value> getInputs(Operation *op) {
  SmallVector<Value> inputs = getCapturedValues(op);
  llvm::append_range(inputs, op->getOperands());
  return inputs;
}

bool hasPattern(Operation *op, FusionPattern pattern) {
  auto fusible = dyn_cast_or_null<FusibleOpInterface>(op);
  return fusible && !isa<LeadingOpInterface>(op) && fusible.getFusionPattern() == pattern;
}

/// Whether `op` only moves or repeats the elements of one tensor, which its reader often does in
/// place.
bool isMove(Operation *op) {
  return isView(op) ||
         ((hasPattern(op, FusionPattern::Injective) || hasPattern(op, FusionPattern::Broadcast)) &&
          op->getNumOperands() == 1);
}

Value skipMoves(Value value) {
  while (isMove(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Whether a second run gives the same results. cuDNN's generator moves on with each call, and a
/// `df.while` binds sizes.
bool canRepeat(Operation *op) {
  if (auto call = dyn_cast<LibraryCallOp>(op))
    return !isa<CudnnRnnOp>(op) && call.getRoutine() != Routine::Dropout;
  return isPure(op) || isa<DropoutOp, RandomOp, CheckOp>(op);
}

/// The forward pass of `@backward`, and which of its ops to repeat.
class ForwardPass {
public:
  /// The forward pass ends with the op that gives the loss. What it computes from frozen weights
  /// alone is repeated, and with `repeatsParameters` so is what it computes from any weights, such
  /// as their packing.
  ForwardPass(func::FuncOp function, bool repeatsParameters)
      : repeatsParameters(repeatsParameters) {
    Operation *loss = getResults(function).front().value.getDefiningOp();
    for (Operation &op : function.front()) {
      bool isForward = loss && !loss->isBeforeInBlock(&op);
      for (Value input : getInputs(&op)) {
        auto *found = activations.find(skipMoves(input));
        if (found != activations.end() && isForward)
          found->second.lastRead = times.size();
        else if (found != activations.end())
          found->second.isSaved = true;
      }
      if (isForward) {
        times.try_emplace(&op, times.size());
        classify(&op);
      } else {
        backward.push_back(&op);
      }
    }
  }

  /// Repeats the elementwise ops whose operands are kept in any case, and whose readers fuse them.
  void dropCheapResults() {
    for (auto &[value, activation] : activations) {
      Operation *op = value.getDefiningOp();
      auto isAtHand = [&](Value operand) {
        auto *found = activations.find(skipMoves(operand));
        return found == activations.end()
                   ? estimateBytes(skipMoves(operand)) < activation.bytes
                   : found->second.isSaved || repeated.contains(found->first.getDefiningOp());
      };
      if (hasPattern(op, FusionPattern::Elementwise) && isPure(op) &&
          llvm::all_of(op->getOperands(), isAtHand) && isReadElementwise(value)) {
        repeated.insert(op);
        activation.isSaved = false;
      }
    }
  }

  /// Repeats all but the last segment, apart from what crosses a cut. Returns the number of cuts.
  size_t dropSegments() {
    SmallVector<size_t> cuts = chooseCuts(llvm::to_vector(llvm::make_second_range(activations)),
                                          std::max<size_t>(times.size(), 1));
    for (const auto &[value, activation] : activations)
      if (const size_t *cut = llvm::lower_bound(cuts, activation.written); cut != cuts.end()) {
        if (*cut < activation.lastRead)
          checkpoints.insert(value);
        else if (canRepeat(value.getDefiningOp()))
          repeated.insert(value.getDefiningOp());
      }
    return cuts.size();
  }

  /// Makes the backward pass read copies, each of which stands before its first reader. Returns
  /// their number.
  size_t insertCopies() {
    size_t count = 0;
    for (Operation *reader : backward) {
      if (isa<func::ReturnOp>(reader))
        continue;
      SetVector<Operation *> missing;
      auto require = [&](Operation *op) {
        for (Value input : getInputs(op))
          if (isRepeated(input) && !copies.contains(input))
            missing.insert(input.getDefiningOp());
      };
      require(reader);
      for (size_t next = 0; next < missing.size(); ++next)
        require(missing[next]);
      auto ordered = missing.takeVector();
      std::ranges::sort(ordered, {}, [&](Operation *op) { return times.at(op); });
      OpBuilder builder(reader);
      for (Operation *op : ordered)
        builder.clone(*op, copies);
      count += ordered.size();
      reader->walk([&](Operation *op) {
        for (OpOperand &operand : op->getOpOperands())
          operand.set(copies.lookupOrDefault(operand.get()));
      });
    }
    return count;
  }

private:
  /// Sorts an op's results into those that come from weights alone, activations, and the
  /// rest. The rest are small or are computed where they are read, as masks and positions are.
  void classify(Operation *op) {
    SmallVector<Value> inputs = getInputs(op);
    auto isOfWeights = [&](Value input) { return ofWeights.contains(input.getDefiningOp()); };
    bool isWeight = isa<ConstantOp>(op) || (repeatsParameters && isa<ReadOp>(op));
    if (isWeight || (!inputs.empty() && canRepeat(op) && llvm::all_of(inputs, isOfWeights))) {
      ofWeights.insert(op);
      if (!isWeight && !isMove(op))
        repeated.insert(op);
      return;
    }
    auto isActivation = [&](Value input) { return activations.contains(skipMoves(input)); };
    if (isMove(op) ||
        !(isa<LeadingOpInterface, LibraryCallOp, ScanOp>(op) || llvm::any_of(inputs, isActivation)))
      return;
    for (Value result : op->getResults())
      if (isGraphTensor(result.getType()))
        activations[result] = {estimateBytes(result), times[op], times[op], false};
  }

  bool isReadElementwise(Value value) const {
    return llvm::all_of(value.getUsers(), [&](Operation *reader) {
      return isView(reader)
                 ? isReadElementwise(reader->getResult(0))
                 : times.contains(reader) || hasPattern(reader, FusionPattern::Elementwise);
    });
  }

  bool isRepeated(Value value) const {
    if (!times.contains(value.getDefiningOp()))
      return false;
    // A move of a checkpoint or of a weight might be a second buffer.
    Value source = skipMoves(value);
    bool isKept = checkpoints.contains(source) ||
                  (repeatsParameters && ofWeights.contains(source.getDefiningOp()));
    return (isKept && source != value) ||
           (repeated.contains(source.getDefiningOp()) && !checkpoints.contains(source));
  }

  bool repeatsParameters;
  DenseMap<Operation *, size_t> times; ///< The position of each op of the forward pass.
  SmallVector<Operation *> backward;
  llvm::MapVector<Value, Activation> activations;
  DenseSet<Operation *> ofWeights, repeated;
  DenseSet<Value> checkpoints;
  mlir::IRMapping copies;
};

struct Recompute : impl::RecomputeBase<Recompute> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = findTrainingFunction(getOperation(), backwardName);
    if (!function)
      return;
    ForwardPass forward(function, /*repeatsParameters=*/segments);
    forward.dropCheapResults();
    if (segments)
      numCuts += forward.dropSegments();
    numCopies += forward.insertCopies();
    eraseDeadOps(function.front());
  }
};

} // namespace
} // namespace dropforge
