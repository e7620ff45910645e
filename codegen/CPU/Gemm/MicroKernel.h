// The innermost loop of every product: a few rows by a few vectors, summed in registers.

#ifndef DROPFORGE_CODEGEN_CPU_GEMM_MICROKERNEL_H
#define DROPFORGE_CODEGEN_CPU_GEMM_MICROKERNEL_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

class RegisterTile {
public:
  /// Steps of the depth in one iteration of the loop.
  static constexpr int64_t unrolling = 4;

  /// Gives element `k` of a row of the left side, in every lane.
  using RowReader = std::function<Value(const Dim &k, const Lanes &)>;
  /// The sums come from and go to a buffer on the stack.
  struct Totals {
    Value buffer;
    Dim offset, rowStride;
  };
  /// One run of the depth.
  struct Run {
    ArrayRef<RowReader> rows;
    function_ref<Value(const Dim &k, const Dim &column, const Lanes &)> readPanel;
    Dim begin, end, length; ///< `begin` is a multiple of `unrolling`.
    function_ref<void(const Dim &k)> beforeRound = nullptr;
  };

  RegisterTile(KernelBuilder &builder, Type elementType, int64_t width);

  /// The most rows that the registers hold.
  int64_t getHeight() const { return builder.target.getTileRows(width / lanes.count); }

  /// Adds the sums to the `totals` if `isResumed`, which may be null, and otherwise stores them.
  void emit(int64_t rows, const Totals &totals, Value isResumed,
            function_ref<Values(Values sums)> addRuns);
  Values add(const Run &run, Values sums);

private:
  Values addOuterProduct(const Run &run, const Dim &k, Values sums);

  KernelBuilder &builder;
  Arithmetic math;
  int64_t width;
  Lanes lanes;
};

} // namespace dropforge

#endif
