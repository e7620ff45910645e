// Conversions between `f32` and the floats of 4 to 16 bits. They are written in integer arithmetic,
// so that a module needs neither special instructions nor the compiler's support library.

#ifndef DROPFORGE_CODEGEN_BUILDER_SMALLFLOATS_H
#define DROPFORGE_CODEGEN_BUILDER_SMALLFLOATS_H

#include "codegen/Dialects.h"

namespace dropforge {

/// Converts a vector of integers, each the `bits` of a float of `type`, to `f32`. This is exact.
Value decodeSmallFloat(ImplicitLocOpBuilder &builder, Type type, Value bits);
/// Converts a vector of `f32` to the bits of floats of `type`. It rounds to the nearest, with ties
/// to even.
Value encodeSmallFloat(ImplicitLocOpBuilder &builder, Type type, Value floats);

} // namespace dropforge

#endif
