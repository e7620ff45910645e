#include "codegen/KernelInfo.h"

#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/LibraryCall.h"

namespace dropforge {

Shape countWork(Block &body) {
  Dim bytes = 0;
  for (Value tensor : llvm::concat<Value>(ValueRange(body.getArguments()),
                                          ValueRange(body.getTerminator()->getOperands()))) {
    // A gather or a slice reads only as much of its input as its result holds.
    if (Operation *reader = tensor.hasOneUse() ? *tensor.user_begin() : nullptr;
        isa_and_nonnull<GatherOp, SliceOp>(reader) && reader->getOperand(0) == tensor)
      tensor = reader->getResult(0);
    if (isGraphTensor(tensor.getType()))
      bytes = bytes + getByteSize(tensor);
  }
  LeadingOpInterface leading = findLeadingOp(body);
  MultiplyAdds arithmetic = leading ? leading.countMultiplyAdds() : MultiplyAdds();
  return {bytes, arithmetic.dotProducts, arithmetic.depth};
}

SmallVector<Operation *> getLaunches(ModuleOp module) {
  SmallVector<Operation *> launches;
  module.walk([&](Operation *op) {
    if (isa<LaunchOp, LibraryCallOp>(op))
      launches.push_back(op);
  });
  return launches;
}

} // namespace dropforge
