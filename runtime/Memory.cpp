#include "runtime/Memory.h"

#include "runtime/Failure.h"

#include <sys/mman.h>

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

OutputPool::Lease OutputPool::borrow(size_t size) {
  bool hasGrown = false;
  for (const std::shared_ptr<Entry> &entry : entries) {
    // A small output that the caller keeps must not pin a large block.
    size_t available = entry->block.getSize();
    if (!entry->isLent && size <= available && available <= 2 * size + page) {
      entry->isLent = true;
      return Lease(entry);
    }
    hasGrown |= available < size && size - available <= available / 4;
  }
  if (entries.size() == capacity)
    entries.erase(entries.begin());
  // An output that has just outgrown a block is likely to grow again, as a KV cache does.
  return Lease(entries.emplace_back(std::make_shared<Entry>(hasGrown ? size + size / 4 : size)));
}

} // namespace dropforge::runtime
