// Lowers a `Dim`, which is a symbolic integer, to `index` arithmetic.

#ifndef DROPFORGE_CODEGEN_BUILDER_DIMEMITTER_H
#define DROPFORGE_CODEGEN_BUILDER_DIMEMITTER_H

#include "codegen/Dialects.h"

namespace dropforge {

/// Indices below this can be computed in 32 bits, and so can the sum of two.
constexpr int64_t narrowIndexLimit = 1 << 30;

/// Computes `dim` at the builder's insertion point. `getVariable` returns the `index` value of each
/// symbol and loop variable in it. The parts of `dim` for which `isNarrow` holds, if it is given,
/// are computed in 32 bits.
Value emitDim(ImplicitLocOpBuilder &builder, const Dim &dim,
              function_ref<Value(const Atom &)> getVariable,
              function_ref<bool(const Dim &)> isNarrow = nullptr);

} // namespace dropforge

#endif
