// What the compiler and the runtime share about low-rank adapters: their names in a checkpoint, and
// how one is merged into its weight.

#ifndef DROPFORGE_LIB_SUPPORT_ADAPTERS_H
#define DROPFORGE_LIB_SUPPORT_ADAPTERS_H

#include "dropforge/runtime.h"

#include <span>
#include <string_view>

namespace dropforge {

/// An adapter's two parameters are named by its layer and these suffixes.
constexpr const char *adapterSuffixA = ".lora_A", *adapterSuffixB = ".lora_B";
/// The key of alpha in a checkpoint's metadata.
constexpr const char *adapterAlphaKey = "dropforge.lora_alpha";
/// Before a layer's name, this makes the key under which a checkpoint names that layer's weight.
constexpr const char *adapterKeyPrefix = "dropforge.lora.";

inline bool isAdapterName(std::string_view name) {
  return name.ends_with(adapterSuffixA) || name.ends_with(adapterSuffixB);
}

/// The update `scale * b * a`, where `a` is [rank, inputs] and `b` is [outputs, rank].
struct LowRankUpdate {
  std::span<const float> a, b;
  size_t rank;
  double scale;
};

/// Adds `update` to a `weight` of 16-, 32- or 64-bit floats, and rounds each sum once. The weight
/// is [outputs, inputs], or [inputs, outputs] if it `isTransposed`.
void mergeAdapter(const LowRankUpdate &update, char *weight, DfElementType type, bool isTransposed);

} // namespace dropforge

#endif
