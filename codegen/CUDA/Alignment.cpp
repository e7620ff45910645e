#include "codegen/CUDA/Alignment.h"

#include "codegen/CUDA/GpuBuilder.h"
#include "dropforge/IR/SessionState.h"

namespace dropforge {

/// The runtime aligns every buffer. But a loop's body works on slices of buffers, and new rows of a
/// state follow the old ones. Those start at a multiple of their own size.
static int64_t findAlignment(Value tensor) {
  Value buffer = getViewedValue(tensor);
  auto function = buffer.getParentRegion()->getParentOfType<func::FuncOp>();
  auto alignSlices = [](const Dim &bytes) { return findPowerOfTwoFactor(bytes, Gpu::accessBytes); };
  auto result = dyn_cast<OpResult>(buffer);
  if (!result)
    return function.isPrivate() && isGraphTensor(buffer.getType())
               ? alignSlices(getByteSize(buffer))
               : Gpu::accessBytes;
  PlaceAttr place = getPlace(result);
  if (!place || place.getStorage() != Storage::Output)
    return Gpu::accessBytes;
  OpOperand *output = getWrittenOutputs(function)[place.getIndex()];
  if (auto append = dyn_cast<AppendOp>(output->getOwner()))
    return alignSlices(getByteSize(append.getPast()));
  return function.isPrivate() ? alignSlices(getByteSize(output->get())) : Gpu::accessBytes;
}

SmallVector<int64_t> findAlignments(ArrayRef<LaunchOp> launches) {
  SmallVector<int64_t> alignments;
  for (LaunchOp launch : launches) {
    alignments.resize(launch->getNumOperands() + launch->getNumResults(), Gpu::accessBytes);
    for (auto [bytes, tensor] :
         llvm::zip_equal(alignments, llvm::concat<Value>(ValueRange(launch.getInputs()),
                                                         ValueRange(launch.getResults()))))
      bytes = std::min(bytes, findAlignment(tensor));
  }
  return alignments;
}

} // namespace dropforge
