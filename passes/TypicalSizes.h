// Comparing symbolic sizes where a heuristic needs an order, and the algebra can prove none.

#ifndef DROPFORGE_PASSES_TYPICALSIZES_H
#define DROPFORGE_PASSES_TYPICALSIZES_H

#include "dropforge/IR/Types.h"

namespace dropforge {

/// The value of `size` if each symbol is 64. It is a float, so that no product overflows.
double estimateSize(const Dim &size);
inline double estimateBytes(Value tensor) {
  return std::max(estimateSize(getByteSize(tensor)), 0.0);
}

} // namespace dropforge

#endif
