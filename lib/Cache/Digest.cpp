#include "lib/Cache/Digest.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <memory>
#include <system_error>
#include <thread>
#include <vector>

#include <llvm-c/blake3.h>
#include <sched.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace dropforge::cache {
namespace {

/// Data is hashed in pieces, so that threads can share it. A piece that was just read is still in
/// the L2 cache.
constexpr uint64_t pieceBytes = 256 << 10;

using HashFunction = Digest (*)(std::string_view);

Digest blake3(std::string_view bytes) {
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init(&hasher);
  llvm_blake3_hasher_update(&hasher, bytes.data(), bytes.size());
  Digest digest;
  llvm_blake3_hasher_finalize(&hasher, digest.data(), digest.size());
  return digest;
}

Digest xxh3(std::string_view bytes) {
  XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  Digest digest = {};
  std::memcpy(digest.data(), &hash, sizeof hash);
  return digest;
}

size_t countThreads(uint64_t size) {
  constexpr uint64_t bytesPerThread = 4 * pieceBytes, mostThreads = 8;
  cpu_set_t cores;
  if (size < 2 * bytesPerThread || sched_getaffinity(0, sizeof cores, &cores) != 0)
    return 1;
  return std::min({size / bytesPerThread, uint64_t(CPU_COUNT(&cores)), mostThreads});
}

/// Gives the digest of `size` bytes at `offset`. `thread` numbers the thread that calls it.
using HashPiece = std::function<Digest(uint64_t offset, size_t size, size_t thread)>;

/// The hash of the pieces' hashes.
Digest hashInPieces(uint64_t size, size_t threads, HashFunction combine,
                    const HashPiece &hashPiece) {
  std::vector<Digest> digests((size + pieceBytes - 1) / pieceBytes);
  std::atomic<size_t> next = 0;
  auto work = [&](size_t thread) {
    for (size_t piece = next++; piece < digests.size(); piece = next++) {
      uint64_t offset = piece * pieceBytes;
      digests[piece] = hashPiece(offset, std::min(pieceBytes, size - offset), thread);
    }
  };
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < threads)
      helpers.emplace_back(work, helpers.size() + 1);
  } catch (const std::system_error &) { // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  work(0);
  helpers.clear();
  return combine({reinterpret_cast<const char *>(digests.data()), digests.size() * sizeof(Digest)});
}

/// Reads the file and does not map it, so that it takes no memory, and may shrink meanwhile.
std::optional<Digest> readAndHash(int file, uint64_t size, HashFunction hash) {
  // On Zen 3, the kernel copies four times slower to where malloc puts a large block, which is 16
  // bytes into a page.
  struct alignas(4096) Buffer : std::array<char, pieceBytes> {};
  size_t threads = countThreads(size);
  auto buffers = std::make_unique_for_overwrite<Buffer[]>(threads);
  std::atomic<bool> isComplete = true;
  auto hashPiece = [&](uint64_t offset, size_t length, size_t thread) {
    char *buffer = buffers[thread].data();
    if (pread(file, buffer, length, off_t(offset)) == ssize_t(length))
      return hash({buffer, length});
    isComplete = false;
    return Digest();
  };
  Digest digest = hashInPieces(size, threads, hash, hashPiece);
  return isComplete ? std::optional(digest) : std::nullopt;
}

} // namespace

std::string toHex(const Digest &digest) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (uint8_t byte : digest)
    text += {digits[byte / 16], digits[byte % 16]};
  return text;
}

Digest hashBytes(std::string_view bytes) {
  auto hashPiece = [&](uint64_t offset, size_t size, size_t) {
    return blake3(bytes.substr(offset, size));
  };
  return hashInPieces(bytes.size(), countThreads(bytes.size()), blake3, hashPiece);
}

std::optional<Digest> hashFile(int file, uint64_t size) { return readAndHash(file, size, blake3); }

std::optional<Digest> checksumFile(int file, uint64_t size) {
  return readAndHash(file, size, xxh3);
}

Hasher &Hasher::add(std::string_view bytes) {
  constexpr size_t longestCopied = 256;
  add(uint64_t(bytes.size()));
  return bytes.size() > longestCopied ? add(hashBytes(bytes)) : append(bytes.data(), bytes.size());
}

Hasher &Hasher::append(const void *data, size_t size) {
  values.append(static_cast<const char *>(data), size);
  return *this;
}

} // namespace dropforge::cache
