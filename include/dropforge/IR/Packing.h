// The layout of a GEMM's packed right operand, which `df.pack` describes.

#ifndef DROPFORGE_IR_PACKING_H
#define DROPFORGE_IR_PACKING_H

#include "dropforge/IR/Dialect.h"

namespace dropforge {

/// The largest K of the kernels for narrow operands. They copy whole rows onto the stack, and an
/// outlier has 16 bits for its `k`.
constexpr int64_t maxDotDepth = 1 << 16;

struct Packing {
  /// The layout that a microkernel reads. A null one stands for plain multiply-adds.
  static Packing of(MicroKernelAttr microKernel);
  /// The layout of `df.pack` with this `depth`, for an input of `elementType`.
  static Packing of(Type elementType, int64_t depth);

  /// How many elements of the packed tensor one column takes in one row of a micro-panel.
  int64_t getColumnElements() const { return depth / valuesPerElement; }
  /// NR, given the packed tensor.
  int64_t getWidth(Value packed) const;
  /// The shape that `matrix` has in micro-panels of `width` columns.
  Shape getShape(ArrayRef<Dim> matrix, int64_t width) const;
  /// The packed tensor's element type.
  Type getElementType(Type unpacked) const;

  int64_t depth = 1;            ///< How many values of K one row of a micro-panel covers.
  int64_t valuesPerElement = 1; ///< Over 1 for weights that share their bytes.
};

/// One entry of the `outliers` of a `df.matmul` or a `df.conv`.
struct Outlier {
  static constexpr int64_t columnShift = 8, depthShift = 16;

  static uint32_t encode(int64_t k, int64_t column, int8_t weight) {
    return uint32_t(k << depthShift | column << columnShift) | uint8_t(weight);
  }
};

} // namespace dropforge

#endif
