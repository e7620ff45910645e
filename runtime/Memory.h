// The memory of the arena and of outputs.

#ifndef DROPFORGE_RUNTIME_MEMORY_H
#define DROPFORGE_RUNTIME_MEMORY_H

#include <atomic>
#include <cstdlib>
#include <memory>
#include <vector>

namespace dropforge::runtime {

/// Uninitialised bytes that start on a cache line.
class Block {
public:
  Block() = default;
  /// On the host, in huge pages if they are many.
  explicit Block(size_t size);
  Block(std::shared_ptr<void> data, size_t size) : data(std::move(data)), size(size) {}

  void *getData() const { return data.get(); }
  size_t getSize() const { return size; }

private:
  std::shared_ptr<void> data;
  size_t size = 0;
};

/// The page faults of a fresh, large output can cost more than computing it, so outputs that the
/// caller has dropped are used again.
class OutputPool {
  struct Entry {
    explicit Entry(size_t size) : block(size) {}
    Block block;
    std::atomic<bool> isLent = true;
  };

public:
  /// Gives the memory back when it dies, on any thread, and also after the pool has.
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

  Lease borrow(size_t size);

private:
  size_t capacity;
  std::vector<std::shared_ptr<Entry>> entries; ///< The oldest first.
};

} // namespace dropforge::runtime

#endif
