#include "passes/Simplify/ConstantFolder.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/Winograd.h"

namespace dropforge {
namespace {

/// A result of up to this many elements is folded even if its operands are far smaller.
constexpr int64_t freeGrowth = 1 << 20;
/// Packing writes out a broadcast, which may be far larger than any model.
constexpr int64_t mostPackedRepeats = 1 << 26;

/// How many elements evaluating `op` would store.
int64_t countNewElements(Operation *op, ArrayRef<HostTensor> operands) {
  auto type = cast<ShapedType>(op->getResultTypes()[0]);
  if (isa<ConstantOp, BroadcastOp, TransposeOp, SliceOp>(op) ||
      (isView(op) && operands[0].compact().getElementCount() == 1))
    return 0;
  if (!isa<UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp>(op))
    return type.getNumElements();
  return llvm::product_of(getDistinctShape(operands));
}

Value buildConstant(Value original, const HostTensor &tensor) {
  OpBuilder builder(original.getDefiningOp());
  GraphBuilder graph(builder, original.getLoc());
  HostTensor distinct = tensor.compact();
  if (distinct.getShape() == tensor.getShape())
    return graph.constant(tensor);
  // A tile reads its panels from memory, so a broadcast would be filled in each run.
  if (original.getDefiningOp<PackOp>())
    return graph.create<ConstantOp>(cast<DenseElementsAttr>(distinct.toAttribute())
                                        .resizeSplat(cast<ShapedType>(original.getType())));
  ArrayRef<int64_t> shape = distinct.getShape().drop_while([](int64_t size) { return size == 1; });
  return graph.broadcast(graph.constant(distinct.reshape(shape)), getShape(original));
}

/// Values are computed in one sweep and held outside the IR. Only those that an unfolded op reads
/// become constants, and each of the others is freed after its last use.
class ConstantFolder {
public:
  explicit ConstantFolder(FoldPacks foldPacks) : foldPacks(foldPacks) {}

  void visit(Operation *op) {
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
    if (result && !op->use_empty())
      known.try_emplace(op->getResult(0), Known{*result, op->getResult(0).getNumUses(), nullptr});
  }

private:
  struct Known {
    HostTensor tensor;
    unsigned remainingUses;
    Value materialized;
  };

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
    bool isWorthwhile = isa<PackOp, WinogradInputOp>(op)
                            ? foldPacks == FoldPacks::Yes &&
                                  operands[0].getElementCount() <= stored + mostPackedRepeats
                            : countNewElements(op, operands) <= stored + freeGrowth;
    return isWorthwhile ? evaluate(op, operands) : std::nullopt;
  }

  static Value materialize(Value value, Known &entry) {
    Operation *op = value.getDefiningOp();
    if (isa<ConstantOp>(op) ||
        (isa<BroadcastOp>(op) && op->getOperand(0).getDefiningOp<ConstantOp>()))
      return value;
    if (!entry.materialized)
      entry.materialized = buildConstant(value, entry.tensor);
    return entry.materialized;
  }

  FoldPacks foldPacks;
  DenseMap<Value, Known> known;
};

} // namespace

void foldConstants(func::FuncOp function, FoldPacks foldPacks) {
  for (Block &block : function.getBody()) {
    ConstantFolder folder(foldPacks);
    block.walk([&](Operation *op) { folder.visit(op); });
    eraseDeadOps(block);
  }
}

} // namespace dropforge
