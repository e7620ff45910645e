// The `KernelBuilder` for a GPU, where a task is one warp. The warp's threads take the place of a
// CPU's vector lanes, and each thread works on vectors of one element.

#ifndef DROPFORGE_CODEGEN_CUDA_WARPBUILDER_H
#define DROPFORGE_CODEGEN_CUDA_WARPBUILDER_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

class WarpBuilder final : public KernelBuilder {
public:
  using KernelBuilder::KernelBuilder;

  /// Thread t takes positions t, t + 32 and so on, so that the warp's accesses coalesce. `width` is
  /// ignored.
  Values loopVectorsCarrying(const Dim &size, int64_t width, ValueRange initial,
                             function_ref<Values(Dim, const Lanes &, ValueRange)> body) override;
  /// A butterfly reduction with warp shuffles. All threads of the warp must reach it.
  Value combineLanes(Arithmetic math, BinaryKind kind, Value vector) override;
  void inOneThread(function_ref<void()> body) override;
  void synchronize() override;
  /// Makes a task of each pixel, since an image has too few rows to occupy a GPU.
  void distributePixels(ArrayRef<Dim> image, int64_t workPerElement,
                        function_ref<void(ArrayRef<Dim>)> body) override;

private:
  /// The thread's number in its warp, as an `index`.
  Value getThread();
  /// Swaps a vector of one element with the thread whose number is this thread's XOR `bit`.
  Value shuffleXor(Value vector, int64_t bit);
};

} // namespace dropforge

#endif
