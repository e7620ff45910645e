// The hashes that name a cache's entries, and the checksum that finds damage in one.

#ifndef DROPFORGE_LIB_CACHE_DIGEST_H
#define DROPFORGE_LIB_CACHE_DIGEST_H

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace dropforge::cache {

/// A BLAKE3 hash. A key needs a cryptographic one, or a downloaded model could be crafted to take
/// the place of another.
using Digest = std::array<uint8_t, 32>;

std::string toHex(const Digest &digest);

/// Hashes bytes in place, on several threads if they are many.
Digest hashBytes(std::string_view bytes);
/// What `hashBytes` gives for the first `size` bytes of an open file. Nothing if a read fails.
std::optional<Digest> hashFile(int file, uint64_t size);
/// Like `hashFile`, but with XXH3, which is several times faster and detects only accidents.
std::optional<Digest> checksumFile(int file, uint64_t size);

/// Hashes a sequence of values. Each string is delimited, so "ab", "c" differs from "a", "bc".
class Hasher {
public:
  /// A long string is hashed at once and in place, so it need not outlive the call.
  Hasher &add(std::string_view bytes);
  Hasher &add(const Digest &digest) { return append(digest.data(), digest.size()); }
  template <typename Number>
    requires std::is_arithmetic_v<Number> || std::is_enum_v<Number>
  Hasher &add(Number number) {
    return append(&number, sizeof number);
  }

  Digest finish() const { return hashBytes(values); }

private:
  Hasher &append(const void *data, size_t size);

  std::string values;
};

} // namespace dropforge::cache

#endif
