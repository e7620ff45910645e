#include "passes/Simplify/ConstantFolder.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Quantize.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/IR/Ops/Winograd.h"
#include "passes/FrozenWeights.h"
#include "passes/Remarks.h"

namespace dropforge {
namespace {

/// Folding may store this many elements more than the operands do. A larger result, such as a huge
/// range or attention mask, would bloat the module, and a kernel computes it about as fast as it
/// would read it.
constexpr int64_t maxGrowth = 1 << 20;
/// Prepacking may add this many elements, which it does by writing out a broadcast. The limit is
/// higher than folding's, since the alternative is to pack in each run.
constexpr int64_t maxPrepackGrowth = 1 << 26;

bool isPacking(Operation *op) { return isa<PackOp, WinogradInputOp>(op); }

/// How many elements evaluating `op` would store. A `HostTensor` is a strided view, so a broadcast,
/// a transpose or a slice stores none, and an elementwise op stores only its distinct elements.
int64_t countNewElements(Operation *op, ArrayRef<HostTensor> operands) {
  auto type = cast<ShapedType>(op->getResultTypes()[0]);
  if (isa<ConstantOp, BroadcastOp, TransposeOp, SliceOp>(op) ||
      (isView(op) && operands[0].compact().getElementCount() == 1))
    return 0;
  if (!isa<UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp, RoundSaturateOp>(op))
    return type.getNumElements();
  return llvm::product_of(getDistinctShape(operands));
}

/// Builds `tensor` as a replacement for `original`: a constant, or a broadcast of one if it repeats
/// its elements along some axes.
Value buildConstant(Value original, const HostTensor &tensor) {
  OpBuilder builder(original.getDefiningOp());
  GraphBuilder graph(builder, original.getLoc());
  HostTensor distinct = tensor.compact();
  if (distinct.getShape() == tensor.getShape())
    return graph.constant(tensor);
  // A microkernel reads its micro-panels from memory, so a broadcast would be written out in each
  // run. A splat constant is written out once, into the module.
  if (original.getDefiningOp<PackOp>())
    return graph.create<ConstantOp>(cast<DenseElementsAttr>(distinct.toAttribute())
                                        .resizeSplat(cast<ShapedType>(original.getType())));
  ArrayRef<int64_t> shape = distinct.getShape().drop_while([](int64_t size) { return size == 1; });
  return graph.broadcast(graph.constant(distinct.reshape(shape)), getShape(original));
}

/// Folds a block in one forward sweep. MLIR's folder would make an attribute of each intermediate
/// value, and the context never frees an attribute. Here the values are held outside the IR, and
/// each is freed after its last use. Only those that an unfolded op reads become constants.
class ConstantFolder {
public:
  ConstantFolder(FoldingOptions options, bool trains) : options(options), trains(trains) {}

  void visit(Operation *op) {
    if (auto constant = dyn_cast<ConstantOp>(op); constant && trains && isLarge(constant))
      return;
    std::optional<HostTensor> result = fold(op);
    for (OpOperand &operand : op->getOpOperands()) {
      auto found = known.find(operand.get());
      if (found == known.end())
        continue;
      if (!result)
        operand.set(materialize(found->first, found->second));
      if (--found->second.remainingUses == 0)
        known.erase(found);
    }
    if (result && !op->use_empty()) {
      known.try_emplace(op->getResult(0), Known{*result, op->getResult(0).getNumUses(), nullptr});
      numFolded += !isConstantForm(op);
    }
  }

  int64_t getNumFolded() const { return numFolded; }

private:
  /// A value that has been computed, and that some op not yet visited reads.
  struct Known {
    HostTensor tensor;
    unsigned remainingUses;
    Value materialized; ///< Its constant in the IR, once an unfolded op has needed one.
  };

  /// Evaluates `op`, if all its operands are known and its result is not too large.
  std::optional<HostTensor> fold(Operation *op) const {
    if (op->getNumResults() != 1 || !isGraphTensor(op->getResultTypes()[0]) ||
        !getStatic(getShape(op->getResult(0))))
      return std::nullopt;
    SmallVector<HostTensor> operands;
    int64_t stored = 0;
    for (Value operand : op->getOperands()) {
      auto found = known.find(operand);
      if (found == known.end())
        return std::nullopt;
      operands.push_back(found->second.tensor);
      stored += operands.back().compact().getElementCount();
    }
    // Weights are packed before they are widened only so that the module holds the narrow ones.
    if (isa<CastOp>(op) && op->getOperand(0).getDefiningOp<PackOp>())
      return std::nullopt;
    if (isPacking(op))
      return options.prepack && operands[0].getElementCount() <= stored + maxPrepackGrowth
                 ? evaluate(op, operands)
                 : std::nullopt;

    if (int64_t needed = countNewElements(op, operands); needed > stored + maxGrowth) {
      explainUnfolded(op, [&] {
        return formatv("its result would take {0} elements in the module, where its operands take "
                       "{1}, and folding may add at most {2}",
                       needed, stored, maxGrowth)
            .str();
      });
      return std::nullopt;
    }
    std::optional<HostTensor> result = evaluate(op, operands);
    if (!result && !operands.empty() && op->getNumRegions() == 0)
      explainUnfolded(op, [] { return "the compiler leaves this arithmetic to a kernel"; });
    return result;
  }

  void explainUnfolded(Operation *op, function_ref<std::string()> giveReason) const {
    if (options.explain && !isa<ReadOp>(op))
      remark(op, [&] {
        return formatv("the constant {0} is not folded, but computed in each run: {1}",
                       describeTensor(op->getResult(0)), giveReason())
            .str();
      });
  }

  /// Whether `op` already is what `buildConstant` would make of it.
  static bool isConstantForm(Operation *op) {
    return isa<ConstantOp>(op) ||
           (isa<BroadcastOp>(op) && op->getOperand(0).getDefiningOp<ConstantOp>());
  }

  static Value materialize(Value value, Known &entry) {
    if (isConstantForm(value.getDefiningOp()))
      return value;
    if (!entry.materialized)
      entry.materialized = buildConstant(value, entry.tensor);
    return entry.materialized;
  }

  FoldingOptions options;
  bool trains; ///< If so, the large constants are frozen weights, and nothing is folded from them.
  DenseMap<Value, Known> known;
  int64_t numFolded = 0;
};

} // namespace

int64_t foldConstants(func::FuncOp function, FoldingOptions options) {
  int64_t numFolded = 0;
  for (Block &block : function.getBody()) {
    ConstantFolder folder(options, isInTraining(function));
    block.walk([&](Operation *op) { folder.visit(op); });
    numFolded += folder.getNumFolded();
    eraseDeadOps(block);
  }
  return numFolded;
}

} // namespace dropforge
