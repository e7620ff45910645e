// Making `pmaddubsw` exact, on an x86 CPU without VNNI.
//
// That instruction adds two products of an unsigned and a signed byte in 16 bits, and saturates. It
// is faster than widening both operands, and faster again if several steps are *chained* in 16
// bits. The weights are known, so it can be proved safe: for any activations, a 16-bit lane holds
// its sum if the positive weights that it meets add up to at most 128, and the negative ones to at
// least -128.
//
// Most weights are far smaller than their largest, so few lanes fail that test. The *outliers* that
// make them fail are taken out of the matrix, and the microkernel adds their products separately.

#ifndef DROPFORGE_PASSES_CPU_OUTLIERS_H
#define DROPFORGE_PASSES_CPU_OUTLIERS_H

#include "dropforge/IR/HostTensor.h"

namespace dropforge {

/// The chain with which `i8` `weights` of shape `[batch..., K, N]` multiply fastest, counting their
/// outliers. Nothing if widening the operands is faster.
std::optional<int64_t> chooseChain(const HostTensor &weights);

struct SeparatedWeights {
  HostTensor weights; ///< With zeros in place of the outliers.
  /// Where each micro-panel's entries start, as a `df.matmul` wants. Nothing if there are none.
  std::optional<HostTensor> starts;
};

/// Takes out weights until `chain` steps cannot overflow, and appends them to `entries`. A
/// micro-panel has `width` columns.
SeparatedWeights separateOutliers(const HostTensor &weights, int64_t chain, int64_t width,
                                  SmallVectorImpl<int64_t> &entries);

} // namespace dropforge

#endif
