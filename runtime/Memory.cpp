#include "runtime/Memory.h"

#include "runtime/Failure.h"

#include <sys/mman.h>
#include <unistd.h>

namespace dropforge::runtime {

constexpr size_t cacheLine = 64, page = 4096, hugePage = size_t(2) << 20;

Block::Block(size_t size) : size(size) {
  size_t alignment = size >= hugePage / 2 ? hugePage : cacheLine;
  size_t padded = (std::max<size_t>(size, 1) + alignment - 1) / alignment * alignment;
  if (padded >= size)
    data.reset(std::aligned_alloc(alignment, padded), std::free);
  if (!data)
    fail(DF_OUT_OF_RESOURCES, "cannot allocate ", size, " bytes of memory");
  if (alignment == hugePage)
    madvise(data.get(), padded, MADV_HUGEPAGE);
}

namespace {

struct Unmapper {
  void operator()(void *start) const {
    if (length > 0)
      munmap(start, length);
  }
  size_t length;
};

/// Maps `length` bytes of zeros at a multiple of `alignment`, or returns null.
void *mapAligned(size_t length, size_t alignment) {
  size_t total = length + alignment, space = total;
  void *first = mmap(nullptr, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (first == MAP_FAILED)
    return nullptr;
  void *start = first;
  std::align(alignment, length, start, space);
  Unmapper{total - space}(first);
  Unmapper{space - length}(static_cast<char *>(start) + length);
  return start;
}

} // namespace

bool Block::remap(size_t newSize) {
  size_t alignment = newSize >= hugePage / 2 ? hugePage : size_t(getpagesize());
  if (newSize > SIZE_MAX / 2)
    return false;
  size_t length = (std::max<size_t>(newSize, 1) + alignment - 1) / alignment * alignment;
  void *start = mapAligned(length, alignment);
  if (!start)
    return false;
  std::shared_ptr<void> larger(start, Unmapper{length});
  if (data) {
    // A failed move may have unmapped its target already, which is then no longer ours to unmap.
    bool hasMoved =
        mremap(data.get(), size, length, MREMAP_MAYMOVE | MREMAP_FIXED, start) != MAP_FAILED;
    std::get_deleter<Unmapper>(hasMoved ? data : larger)->length = 0;
    if (!hasMoved)
      return false;
  }
  if (alignment == hugePage)
    madvise(start, length, MADV_HUGEPAGE);
  *this = Block(std::move(larger), length);
  return true;
}

OutputPool::Lease OutputPool::borrow(size_t size, uintptr_t stream) {
  std::erase_if(entries, [](const auto &entry) { return !entry->isReusable; });
  bool hasGrown = false;
  for (const std::shared_ptr<Entry> &entry : entries) {
    // A small output that the caller keeps must not pin a large block.
    size_t available = entry->block.getSize();
    bool isFree = !entry->isLent && entry->isReusable && entry->stream == stream;
    if (isFree && size <= available && available <= 2 * size + page) {
      entry->isLent = true;
      return Lease(entry);
    }
    hasGrown |= available < size && size - available <= available / 4;
  }
  if (entries.size() == capacity)
    entries.erase(entries.begin());
  // An output that has just outgrown a block is likely to grow again, as a KV cache does.
  Block block = allocate(hasGrown ? size + size / 4 : size);
  return Lease(entries.emplace_back(std::make_shared<Entry>(std::move(block), stream)));
}

} // namespace dropforge::runtime
