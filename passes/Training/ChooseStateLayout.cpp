#include "dropforge/IR/HostTensor.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"

namespace dropforge {

#define GEN_PASS_DEF_CHOOSESTATELAYOUT
#include "dropforge/Passes/Training.h.inc"

namespace {

/// The permutation that every reader applies, or else nothing.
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

struct ChooseStateLayout : impl::ChooseStateLayoutBase<ChooseStateLayout> {
  void runOnOperation() override {
    if (!findTrainingFunction(getOperation(), lossName))
      return;
    DenseMap<StringAttr, SmallVector<ReadOp>> reads;
    getOperation().walk([&](ReadOp read) { reads[read.getState().getName()].push_back(read); });
    for (VariableOp parameter : getParameters(getOperation())) {
      ArrayRef<ReadOp> own = reads[parameter.getNameAttr()];
      ArrayRef<int64_t> permutation = findCommonPermutation(own);
      if (permutation.empty() || !parameter.getAxes().empty())
        continue;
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
