// The `KernelBuilder` for a CPU, where a task is one thread that works on vectors.

#ifndef DROPFORGE_CODEGEN_CPU_CPUBUILDER_H
#define DROPFORGE_CODEGEN_CPU_CPUBUILDER_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

class CpuBuilder final : public KernelBuilder {
public:
  using KernelBuilder::KernelBuilder;

  /// Emits `body` twice: in a loop over the whole vectors, and then for the remainder.
  Values loopVectorsCarrying(const Dim &size, int64_t width, ValueRange initial,
                             function_ref<Values(Dim, const Lanes &, ValueRange)> body) override;
  Value combineLanes(Arithmetic math, BinaryKind kind, Value vector) override {
    return math.combineLanes(kind, vector);
  }
  void inOneThread(function_ref<void()> body) override { body(); }
  void synchronize() override {}
  /// Gives a task whole rows of the image, so that neighbouring windows share their cache lines.
  void distributePixels(ArrayRef<Dim> image, int64_t workPerElement,
                        function_ref<void(ArrayRef<Dim>)> body) override;
};

} // namespace dropforge

#endif
