// Rearranging the lanes of a few vectors, in registers.

#ifndef DROPFORGE_CODEGEN_CPU_SHUFFLES_H
#define DROPFORGE_CODEGEN_CPU_SHUFFLES_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

/// The even or the odd lanes of `lhs`, followed by those of `rhs`.
Value deinterleave(KernelBuilder &builder, Value lhs, Value rhs, int64_t parity);

/// Transposes a square matrix that has a vector for each row. Their number is a power of two.
Values transposeVectors(KernelBuilder &builder, Values rows);

} // namespace dropforge

#endif
