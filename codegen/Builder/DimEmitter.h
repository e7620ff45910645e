// Symbolic integers as `index` arithmetic.

#ifndef DROPFORGE_CODEGEN_BUILDER_DIMEMITTER_H
#define DROPFORGE_CODEGEN_BUILDER_DIMEMITTER_H

#include "codegen/Dialects.h"

namespace dropforge {

/// Computes `dim` at the builder's position. `getVariable` gives each symbol and index.
Value emitDim(ImplicitLocOpBuilder &builder, const Dim &dim,
              function_ref<Value(const Atom &)> getVariable);

} // namespace dropforge

#endif
