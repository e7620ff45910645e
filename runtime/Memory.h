// Blocks of memory, and the pool from which a session's outputs come.

#ifndef DROPFORGE_RUNTIME_MEMORY_H
#define DROPFORGE_RUNTIME_MEMORY_H

#include <atomic>
#include <cstdlib>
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

/// Recycles the memory of outputs that the caller has dropped, since the page faults of a new,
/// large output can cost more than computing it.
class OutputPool {
  struct Entry {
    explicit Entry(size_t size) : block(size) {}
    Block block;
    std::atomic<bool> isLent = true;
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

  private:
    std::shared_ptr<Entry> entry;
  };

  /// Remembers up to `capacity` blocks.
  explicit OutputPool(size_t capacity) : capacity(capacity) {}

  /// Reuses a free block of a similar size, or else allocates one.
  Lease borrow(size_t size);

private:
  size_t capacity;
  std::vector<std::shared_ptr<Entry>> entries; ///< The oldest first.
};

} // namespace dropforge::runtime

#endif
