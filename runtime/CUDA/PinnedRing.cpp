#include "runtime/CUDA/PinnedRing.h"

#include <algorithm>
#include <cstring>

namespace dropforge::runtime::cuda {

void PinnedRing::recycle(Chunk &chunk) {
  for (auto [to, from, size] : chunk.arrivals)
    std::memcpy(to, from, size);
  chunk.arrivals.clear();
  chunk.isBusy = false;
}

std::span<char> PinnedRing::take(size_t size) {
  constexpr size_t alignment = 256;
  if (used == chunkBytes) {
    driver().cuEventRecord(CUevent(chunks[current].done), stream);
    chunks[current].isBusy = true;
    current = (current + 1) % chunks.size();
    used = 0;
  }
  Chunk &chunk = chunks[current];
  if (chunk.isBusy) {
    driver().cuEventSynchronize(CUevent(chunk.done));
    recycle(chunk);
  }
  if (!chunk.memory) {
    chunk.done = makeEvent();
    chunk.memory = {driver().cuMemHostAlloc, driver().cuMemFreeHost, chunkBytes, 0U};
  }
  void *start = chunk.memory;
  std::span room(static_cast<char *>(start) + used, std::min(size, chunkBytes - used));
  used += (room.size() + alignment - 1) / alignment * alignment;
  return room;
}

/// Whether the caller has pinned a large buffer itself. The GPU then copies it several times faster
/// than the host could fill the ring.
static bool isPinnedAndLarge(const void *host, size_t size, size_t least) {
  auto isPinned = [](const void *address) {
    return AddressInfo(address).memoryType == CU_MEMORYTYPE_HOST;
  };
  return size >= least && isPinned(host) && isPinned(static_cast<const char *>(host) + size - 1);
}

void PinnedRing::upload(const Copy &copy) {
  if (isPinnedAndLarge(copy.from, copy.size, chunkBytes)) {
    driver().cuMemcpyHtoDAsync(CUdeviceptr(copy.to), copy.from, copy.size, stream);
    return wait();
  }
  for (size_t done = 0; done < copy.size;) {
    std::span<char> room = take(copy.size - done);
    std::memcpy(room.data(), static_cast<const char *>(copy.from) + done, room.size());
    driver().cuMemcpyHtoDAsync(CUdeviceptr(copy.to) + done, room.data(), room.size(), stream);
    done += room.size();
  }
}

void PinnedRing::download(std::span<const Copy> copies) {
  try {
    for (auto [to, from, size] : copies) {
      if (isPinnedAndLarge(to, size, chunkBytes)) {
        driver().cuMemcpyDtoHAsync(to, CUdeviceptr(from), size, stream);
        continue;
      }
      for (size_t done = 0; done < size;) {
        std::span<char> room = take(size - done);
        driver().cuMemcpyDtoHAsync(room.data(), CUdeviceptr(from) + done, room.size(), stream);
        chunks[current].arrivals.push_back(
            {static_cast<char *>(to) + done, room.data(), room.size()});
        done += room.size();
      }
    }
    wait();
  } catch (...) {
    // The caller may free the destinations now.
    driver().cuStreamSynchronize.unchecked(stream);
    for (Chunk &chunk : chunks)
      chunk.arrivals.clear();
    throw;
  }
}

void PinnedRing::wait() {
  driver().cuStreamSynchronize(stream);
  std::ranges::for_each(chunks, recycle);
  current = used = 0;
}

} // namespace dropforge::runtime::cuda
