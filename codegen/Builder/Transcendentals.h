// The functions of the C library as formulas on vectors, where a call would take one lane at a
// time.

#ifndef DROPFORGE_CODEGEN_BUILDER_TRANSCENDENTALS_H
#define DROPFORGE_CODEGEN_BUILDER_TRANSCENDENTALS_H

#include "codegen/Builder/Floats.h"

namespace dropforge {

/// `exp` of `f32`. Results below 2e-38 become 0.
Floats approximateExp(Floats x);

struct Approximation {
  Value result;
  /// A vector of `i1` for the lanes that the formula is right for, or null if it is for all.
  Value isValid = nullptr;
};

/// A CPU's formula for `op`, or nothing. It may use the `exp` and `log1p` of `f32`.
std::optional<Approximation> approximateOnCpu(ImplicitLocOpBuilder &builder, Operation *op);

} // namespace dropforge

#endif
