// Lowers a `Dim`, which is a symbolic integer, to `index` arithmetic.

#ifndef DROPFORGE_CODEGEN_BUILDER_DIMEMITTER_H
#define DROPFORGE_CODEGEN_BUILDER_DIMEMITTER_H

#include "codegen/Dialects.h"

namespace dropforge {

/// Computes `dim` at the builder's insertion point. `getVariable` returns the `index` value of each
/// symbol and loop variable in it.
Value emitDim(ImplicitLocOpBuilder &builder, const Dim &dim,
              function_ref<Value(const Atom &)> getVariable);

} // namespace dropforge

#endif
