// ONNX's storage of elements that are narrower than a byte.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_SUBBYTE_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_SUBBYTE_H

#include <cstdint>
#include <span>
#include <string>

namespace dropforge {

/// Gives each element a byte of its own in `widened`. ONNX stores several elements of that many
/// `bits` in each byte of `packed`, starting at its low end.
inline void widenSubByteElements(const char *packed, size_t bits, std::span<char> widened) {
  for (size_t at = 0; at < widened.size(); ++at)
    widened[at] = char(uint8_t(packed[at * bits / 8]) >> (at * bits % 8) & ((1U << bits) - 1));
}

/// The inverse of `widenSubByteElements`.
inline std::string packSubByteElements(std::span<const char> widened, size_t bits) {
  std::string packed((widened.size() * bits + 7) / 8, '\0');
  for (size_t at = 0; at < widened.size(); ++at) {
    char &byte = packed[at * bits / 8];
    byte = char(byte | (widened[at] & ((1U << bits) - 1)) << (at * bits % 8));
  }
  return packed;
}

} // namespace dropforge

#endif
