// Merges matmuls of one input, such as the projections to queries, keys and values, into one whose
// weights have all their columns.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Append.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/Passes/Passes.h"
#include "passes/CPU/FewRows.h"
#include "passes/Fusion/FusionGroups.h"
#include "llvm/ADT/MapVector.h"

namespace dropforge {

#define GEN_PASS_DEF_MERGEPROJECTIONS
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// A matmul, and the addition of a constant bias if that is its only reader.
struct Projection {
  explicit Projection(Operation *matmul) : matmul(matmul), result(matmul->getResult(0)) {
    auto sum = getOnlyUser<BinaryOp>(result);
    if (!sum || sum.getKind() != BinaryKind::Add)
      return;
    auto addend = sum->getOperand(sum.getLhs() == result ? 1 : 0).getDefiningOp<BroadcastOp>();
    if (!addend || getShape(addend.getInput()) != Shape{getShape(result).back()})
      return;
    bias = matchConstant(addend.getInput());
    if (bias)
      result = sum;
  }

  Operation *matmul;
  Value result;
  std::optional<HostTensor> bias;
};

bool isElementwise(Operation *op) {
  auto fusible = dyn_cast<FusibleOpInterface>(op);
  return fusible && fusible.getFusionPattern() == FusionPattern::Elementwise;
}

/// Whether the readers of a matmul's `result` would be its epilogue.
bool hasEpilogue(Value result) {
  return llvm::all_of(result.getUsers(), [](Operation *reader) {
    return isView(reader) ? hasEpilogue(reader->getResult(0)) : isElementwise(reader);
  });
}

/// Whether all readers of `value` could read it from a slice of a buffer, without a copy.
bool isReadInPlace(Value value) {
  return llvm::all_of(value.getUses(), [](OpOperand &use) {
    Operation *reader = use.getOwner();
    if (isView(reader) || isa<TransposeOp, SliceOp>(reader))
      return isReadInPlace(reader->getResult(0));
    // The rows of a cache are copied into it in any case, with their heads transposed.
    return isa<AppendOp>(reader) || canFuseMoves(use);
  });
}

/// Whether the operand has a column for each of the result's: the weights, and their scales and
/// zero points.
bool hasColumns(OpOperand &operand) {
  constexpr unsigned weights = 1, zeroPoints = 3;
  return operand.getOperandNumber() >= weights && operand.getOperandNumber() <= zeroPoints &&
         getRank(operand.get()) > 0;
}

/// Whether two matmuls differ in nothing but constant columns.
bool canMerge(Operation *first, Operation *second) {
  auto matches = [](OpOperand &one, OpOperand &other) {
    if (!hasColumns(one) || !hasColumns(other))
      return one.get() == other.get();
    return getElementType(one.get()) == getElementType(other.get()) && matchConstant(one.get()) &&
           matchConstant(other.get());
  };
  return first->getName() == second->getName() && first->getBlock() == second->getBlock() &&
         first->getAttrDictionary() == second->getAttrDictionary() &&
         getElementType(first->getResult(0)) == getElementType(second->getResult(0)) &&
         llvm::equal(first->getOpOperands(), second->getOpOperands(), matches);
}

/// Builds the merged matmul where the first of the `group` stands.
void merge(ArrayRef<Projection> group) {
  OpBuilder builder(group.front().matmul);
  GraphBuilder graph(builder, group.front().matmul->getLoc());
  SmallVector<int64_t> starts = {0};
  for (const Projection &own : group)
    starts.push_back(starts.back() + getShape(own.result).back().getConstantTerm());
  // A projection that has no part gets zeros.
  auto join = [&](const HostTensor &whole, auto getPart) {
    for (auto [own, start] : llvm::zip(group, starts))
      if (const std::optional<HostTensor> &part = getPart(own))
        part->copyTo(
            whole.narrow(int64_t(whole.getShape().size()) - 1, start, part->getShape().back()));
    return graph.constant(whole);
  };

  Operation *merged = group.front().matmul->clone();
  for (OpOperand &operand : llvm::make_filter_range(merged->getOpOperands(), hasColumns)) {
    int64_t rows = getShape(operand.get())[0].getConstantTerm();
    operand.set(join(HostTensor(getElementType(operand.get()), {rows, starts.back()}),
                     [&](const Projection &own) {
                       return matchConstant(own.matmul->getOperand(operand.getOperandNumber()));
                     }));
  }
  Value result = builder.insert(merged)->getResult(0);
  Shape shape = getShape(result);
  shape.back() = starts.back();
  result.setType(getTensorType(shape, getElementType(result)));
  if (llvm::any_of(group, [](const Projection &own) { return own.bias.has_value(); }))
    result = graph.add(result, join(HostTensor(getElementType(result), starts.back()),
                                    std::mem_fn(&Projection::bias)));
  for (auto [own, start] : llvm::zip(group, starts))
    Value(own.result)
        .replaceAllUsesWith(
            graph.narrow(result, getRank(result) - 1, start, getShape(own.result).back()));
}

struct MergeProjections : impl::MergeProjectionsBase<MergeProjections> {
  void runOnOperation() override {
    llvm::MapVector<Value, SmallVector<SmallVector<Projection, 3>, 1>> groupsByInput;
    getOperation().walk([&](Operation *op) {
      if (!streamsWeights(op))
        return;
      Projection projection(op);
      if (hasEpilogue(projection.result) || !isReadInPlace(projection.result))
        return;
      auto &groups = groupsByInput[op->getOperand(0)];
      auto *group = llvm::find_if(
          groups, [&](ArrayRef<Projection> other) { return canMerge(other.front().matmul, op); });
      (group == groups.end() ? groups.emplace_back() : *group).push_back(projection);
    });
    for (auto &groups : llvm::make_second_range(groupsByInput))
      for (ArrayRef<Projection> group : groups)
        if (group.size() > 1) {
          merge(group);
          numMerged += group.size() - 1;
        }
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
