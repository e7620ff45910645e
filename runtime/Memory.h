// Blocks of memory, and the pool from which a session's outputs come.

#ifndef DROPFORGE_RUNTIME_MEMORY_H
#define DROPFORGE_RUNTIME_MEMORY_H

#include <atomic>
#include <cstdlib>
#include <functional>
#include <memory>
#include <vector>

namespace dropforge::runtime {

/// Shared ownership of uninitialised bytes, on the host or a GPU, that start on a cache line.
class Block {
public:
  Block() = default;
  /// Allocates on the host. A large block asks for transparent huge pages.
  explicit Block(size_t size);
  /// Adopts memory that a device has allocated.
  Block(std::shared_ptr<void> data, size_t size) : data(std::move(data)), size(size) {}

  /// Grows a block of the host by moving its pages, which copies no bytes and faults in none of
  /// them again. The block must be empty or have only ever grown in this way, and have no other
  /// owner. Returns false, and changes nothing, if the system refuses.
  [[nodiscard]] bool remap(size_t newSize);

  void *getData() const { return data.get(); }
  size_t getSize() const { return size; }

private:
  std::shared_ptr<void> data;
  size_t size = 0;
};

/// A range of bytes to copy.
struct Copy {
  void *to;
  const void *from;
  size_t size;
};

/// Recycles the memory of outputs that the caller has dropped, since the page faults of a new,
/// large output can cost more than computing it, and a GPU's allocator is slower still.
///
/// On a GPU, a dropped output may still have readers queued. So a block is lent again only for the
/// same stream, whose order protects them.
class OutputPool {
  struct Entry {
    Entry(Block block, uintptr_t stream) : block(std::move(block)), stream(stream) {}
    Block block;
    uintptr_t stream;
    std::atomic<bool> isLent = true;
    std::atomic<bool> isReusable = true; ///< False once a second stream has used it.
  };

public:
  /// Returns its memory to the pool when it is destroyed, which may happen on any thread, and even
  /// after the pool is gone.
  class Lease {
  public:
    explicit Lease(std::shared_ptr<Entry> entry = nullptr) : entry(std::move(entry)) {}
    Lease(Lease &&) noexcept = default;
    Lease &operator=(Lease other) noexcept {
      entry.swap(other.entry);
      return *this;
    }
    ~Lease() {
      if (entry)
        entry->isLent = false;
    }

    void *getData() const { return entry ? entry->block.getData() : nullptr; }
    /// Notes that work in `stream` may use the memory.
    void useIn(uintptr_t stream) const {
      if (stream != entry->stream)
        entry->isReusable = false;
    }

  private:
    std::shared_ptr<Entry> entry;
  };

  /// Remembers up to `capacity` blocks.
  OutputPool(size_t capacity, std::function<Block(size_t)> allocate)
      : capacity(capacity), allocate(std::move(allocate)) {}

  /// Reuses a free block of a similar size, or else allocates one.
  Lease borrow(size_t size, uintptr_t stream);

private:
  size_t capacity;
  std::function<Block(size_t)> allocate;
  std::vector<std::shared_ptr<Entry>> entries; ///< The oldest first.
};

} // namespace dropforge::runtime

#endif
