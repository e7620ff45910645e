// The `KernelBuilder` for a CPU, where a task is one thread that works on vectors.

#ifndef DROPFORGE_CODEGEN_CPU_CPUBUILDER_H
#define DROPFORGE_CODEGEN_CPU_CPUBUILDER_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

class CpuBuilder final : public KernelBuilder {
public:
  using KernelBuilder::KernelBuilder;

  /// Finishes one row before it starts the next, so that only the first pass reads memory.
  void forEachRow(Operation *op, function_ref<void(RowPasses &)> body) override;
  /// Gives a task whole rows of the image, or long pieces of one, so that neighbouring windows
  /// share their cache lines.
  void forEachPixel(ArrayRef<Dim> image, Type elementType, int64_t workPerElement, bool joinsPixels,
                    function_ref<void(ArrayRef<Dim>, const Lanes &)> body) override;
  bool canPermute(Type type, int64_t lanes) const override;
  Value permuteLanes(Value vector, Value places) override;

private:
  Value tryShuffledLoad(Value buffer, const Dim &offset, const Lanes &lanes) override;
};

/// An image with no more channels than this has its vectors along the pixels of a row.
constexpr int64_t fewChannels = 4;

/// How many channels a loop over windows handles at a time. Four registers of them hide the latency
/// of each tap's update.
inline int64_t chooseChannelWidth(KernelBuilder &builder, Type elementType) {
  return builder.target.getWidth(elementType, 4);
}

/// Writes the loops of a kernel that has no leading op.
void scheduleCpuElementwise(KernelBuilder &builder);

} // namespace dropforge

#endif
