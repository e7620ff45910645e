#include "passes/CPU/ExactHalves.h"

namespace dropforge {
namespace {

// `APFloat` would take many seconds over a model's weights, so these two work on the bits. Each
// gives nothing for a number that its type cannot hold.

std::optional<uint16_t> encodeBfloat16(uint32_t bits) {
  return uint16_t(bits) == 0 ? std::optional(uint16_t(bits >> 16)) : std::nullopt;
}

std::optional<uint16_t> encodeFloat16(uint32_t bits) {
  constexpr uint32_t lostBits = 13, exponentShift = (127 - 15) << 10;
  constexpr float largest = 65504, smallestNormal = 0x1p-14F, smallest = 0x1p-24F;
  float magnitude = std::abs(std::bit_cast<float>(bits)), steps = magnitude / smallest;
  if (!(magnitude <= largest) || bits % (1 << lostBits) != 0 || float(int64_t(steps)) != steps)
    return std::nullopt;
  uint32_t field = magnitude < smallestNormal ? uint32_t(steps)
                                              : ((bits & INT32_MAX) >> lostBits) - exponentShift;
  return uint16_t(bits >> 31 << 15 | field);
}

/// The dense `weights` as `type`, unless `Encode` refuses one of them.
template <auto Encode>
std::optional<HostTensor> convertExactly(const HostTensor &weights, Type type) {
  ArrayRef<uint32_t> wide(reinterpret_cast<const uint32_t *>(weights.getBytes().data()),
                          weights.getElementCount());
  if (!llvm::all_of(wide, [](uint32_t bits) { return Encode(bits).has_value(); }))
    return std::nullopt;
  HostTensor result(type, weights.getShape());
  llvm::transform(wide, reinterpret_cast<uint16_t *>(result.getMutableData()),
                  [](uint32_t bits) { return Encode(bits).value_or(0); });
  return result;
}

} // namespace

std::optional<HostTensor> narrowExactly(const HostTensor &weights, const Target &target) {
  if (!weights.getElementType().isF32())
    return std::nullopt;
  Builder builder(weights.getElementType().getContext());
  HostTensor dense = weights.dense();
  std::optional<HostTensor> half = convertExactly<encodeBfloat16>(dense, builder.getBF16Type());
  bool widensFloat16 = target.hasFeature("f16c") || target.hasFeature("neon");
  return half || !widensFloat16 ? half : convertExactly<encodeFloat16>(dense, builder.getF16Type());
}

} // namespace dropforge
