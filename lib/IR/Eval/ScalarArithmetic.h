// The meaning of the elementwise ops on one element, for constant folding. Floats are widened to
// `double` and integers to `int64_t`, whose bits `isUnsigned` says how to read.

#ifndef DROPFORGE_LIB_IR_EVAL_SCALARARITHMETIC_H
#define DROPFORGE_LIB_IR_EVAL_SCALARARITHMETIC_H

#include "dropforge/IR/Ops/ElementwiseEnums.h"

namespace dropforge {

/// Booleans are computed as the floats 0 and 1.
double applyFloat(UnaryKind kind, double x);
double applyFloat(BinaryKind kind, double x, double y);

/// Integers wrap around. A divisor must not be zero.
int64_t applyInteger(UnaryKind kind, int64_t x, bool isUnsigned);
int64_t applyInteger(BinaryKind kind, int64_t x, int64_t y, bool isUnsigned);

bool isLess(int64_t x, int64_t y, bool isUnsigned);
/// Whether `predicate` is true of two elements that compare in this way.
bool holds(Predicate predicate, bool isLess, bool isEqual);

} // namespace dropforge

#endif
