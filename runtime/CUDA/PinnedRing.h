// Copies between pageable memory and a GPU, through a ring of pinned chunks.
//
// A GPU copies asynchronously only from pinned memory. So an upload copies its bytes into the ring,
// queues the transfer, and returns. The host waits only when it comes round to a chunk that is
// still in use. A large tensor goes in pieces, so that the host fills or empties one chunk while
// the GPU transfers another.

#ifndef DROPFORGE_RUNTIME_CUDA_PINNEDRING_H
#define DROPFORGE_RUNTIME_CUDA_PINNEDRING_H

#include "runtime/CUDA/Context.h"

#include <array>
#include <span>

namespace dropforge::runtime::cuda {

/// All methods need the stream's context to be current.
class PinnedRing {
public:
  explicit PinnedRing(CUstream stream) : stream(stream) {}

  /// The host's bytes may be reused once this returns.
  void upload(const Copy &copy);
  /// Makes all of the copies, and waits once for the stream.
  void download(std::span<const Copy> copies);
  /// Waits for the stream, after which the whole ring is free.
  void wait();

private:
  static constexpr size_t chunkBytes = size_t(2) << 20;

  struct Chunk {
    Owned<void *> memory; ///< Is allocated on first use.
    Owned<CUevent> done;  ///< Is recorded when the ring moves on to the next chunk.
    bool isBusy = false;
    /// The downloads that the host has yet to copy out of the chunk.
    std::vector<Copy> arrivals;
  };

  /// Returns room in the current chunk for up to `size` bytes, and at least one.
  std::span<char> take(size_t size);
  /// Frees a chunk whose transfers are done.
  static void recycle(Chunk &chunk);

  CUstream stream;
  std::array<Chunk, 4> chunks;
  size_t current = 0, used = 0;
};

} // namespace dropforge::runtime::cuda

#endif
