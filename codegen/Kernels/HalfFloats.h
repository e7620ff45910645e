// Conversions between f32 and the bits of f16 or bf16, in integer arithmetic, so that a module
// needs neither special instructions nor the compiler's support library.

#ifndef DROPFORGE_CODEGEN_KERNELS_HALFFLOATS_H
#define DROPFORGE_CODEGEN_KERNELS_HALFFLOATS_H

#include "codegen/Dialects.h"

namespace dropforge {

Value decodeHalf(ImplicitLocOpBuilder &builder, Type halfType, Value bits);
/// Rounds to the nearest, with ties to even.
Value encodeHalf(ImplicitLocOpBuilder &builder, Type halfType, Value floats);

} // namespace dropforge

#endif
