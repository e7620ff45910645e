// Finding the float32 weights that half precision holds exactly.

#ifndef DROPFORGE_PASSES_CPU_EXACTHALVES_H
#define DROPFORGE_PASSES_CPU_EXACTHALVES_H

#include "dropforge/IR/HostTensor.h"
#include "dropforge/IR/Target.h"

namespace dropforge {

/// Up to this many bytes, a model's weights stay in the cache, and gain nothing that would pay for
/// widening them. It is about as much of the L3 cache as a core can use. The target's own figure
/// may be a whole socket's.
constexpr int64_t cachedWeightBytes = 32 << 20;

/// The `f32` `weights` in a half-precision type that the target widens quickly, unless that would
/// change one of them.
std::optional<HostTensor> narrowExactly(const HostTensor &weights, const Target &target);

} // namespace dropforge

#endif
