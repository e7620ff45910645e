// Moves the transpose that all readers of a parameter apply into the parameter's stored layout.

#include "dropforge/IR/HostTensor.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"
#include "passes/Remarks.h"

namespace dropforge {

#define GEN_PASS_DEF_CHOOSESTATELAYOUT
#include "dropforge/Passes/Training.h.inc"

namespace {

/// The permutation that every reader applies. It is empty if some reader is no such transpose.
ArrayRef<int64_t> findCommonPermutation(ArrayRef<ReadOp> reads) {
  ArrayRef<int64_t> common;
  for (ReadOp read : reads)
    for (Operation *user : read->getUsers()) {
      auto transpose = dyn_cast<TransposeOp>(user);
      if (!transpose || (!common.empty() && common != transpose.getPermutation()))
        return {};
      common = transpose.getPermutation();
    }
  return common;
}

/// Emits a remark at each transpose of a parameter whose readers disagree about its layout.
void explainTransposes(ArrayRef<ReadOp> reads) {
  for (ReadOp read : reads)
    for (Operation *user : llvm::make_filter_range(read->getUsers(), llvm::IsaPred<TransposeOp>))
      remark(user, [&] {
        return "the parameter " + quote(read.getState().getName()) +
               " is transposed in each run, since another node reads it in another order of axes";
      });
}

struct ChooseStateLayout : impl::ChooseStateLayoutBase<ChooseStateLayout> {
  void runOnOperation() override {
    if (!findTrainingFunction(getOperation(), lossName))
      return;
    DenseMap<StringAttr, SmallVector<ReadOp>> reads;
    getOperation().walk([&](ReadOp read) { reads[read.getState().getName()].push_back(read); });
    for (VariableOp parameter : getParameters(getOperation())) {
      ArrayRef<ReadOp> own = reads[parameter.getNameAttr()];
      ArrayRef<int64_t> permutation = findCommonPermutation(own);
      if (permutation.empty())
        explainTransposes(own);
      if (permutation.empty() || !parameter.getAxes().empty())
        continue;
      ++numTransposed;
      parameter.setAxes(permutation);
      parameter.setInitialAttr(
          HostTensor(parameter.getInitial()).transpose(permutation).toAttribute());
      for (ReadOp read : own) {
        read.getResult().setType(cast<RankedTensorType>(parameter.getType()));
        for (Operation *transpose : llvm::to_vector(read->getUsers())) {
          transpose->replaceAllUsesWith(read);
          transpose->erase();
        }
      }
    }
  }
};

} // namespace
} // namespace dropforge
