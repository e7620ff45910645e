// Conversions between f32 and the bits of the floats of 4 to 16 bits, in integer arithmetic, so
// that a module needs neither special instructions nor the compiler's support library.

#ifndef DROPFORGE_CODEGEN_BUILDER_SMALLFLOATS_H
#define DROPFORGE_CODEGEN_BUILDER_SMALLFLOATS_H

#include "codegen/Dialects.h"

namespace dropforge {

Value decodeSmallFloat(ImplicitLocOpBuilder &builder, Type type, Value bits);
/// Rounds to the nearest, with ties to even.
Value encodeSmallFloat(ImplicitLocOpBuilder &builder, Type type, Value floats);

} // namespace dropforge

#endif
