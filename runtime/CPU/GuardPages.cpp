#include "runtime/CPU/GuardPages.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <map>
#include <memory>
#include <vector>

#include <sys/mman.h>
#include <unistd.h>

namespace dropforge::runtime {
namespace {

/// One buffer's copy, in a mapping of its own with inaccessible pages on both sides.
struct Copy {
  void map(const void *original, bool isAtEnd) {
    constexpr size_t guardBytes = size_t(1) << 20;
    size_t page = getpagesize(), padded = (size + page - 1) / page * page;
    size_t length = padded + 2 * guardBytes;
    void *address = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED)
      fail(DF_OUT_OF_RESOURCES, "cannot allocate ", length, " bytes of memory");
    mapping.reset(address, [length](void *start) { munmap(start, length); });
    char *pages = static_cast<char *>(address) + guardBytes;
    if (mprotect(pages, padded, PROT_READ | PROT_WRITE) != 0)
      fail(DF_OUT_OF_RESOURCES, "cannot allocate ", padded, " bytes of memory");
    data = pages + (isAtEnd ? padded - size : 0);
    std::copy_n(static_cast<const char *>(original), size, data);
    if (!isWritten)
      mprotect(pages, padded, PROT_READ);
  }

  size_t size = 0;
  bool isWritten = false;
  std::shared_ptr<void> mapping;
  char *data = nullptr;
};

} // namespace

void runBetweenGuardPages(std::span<void *const> buffers, const int64_t *sizes, size_t operandCount,
                          const std::function<void(void *const *)> &launch) {
  // Buffers at one address share a copy. An empty buffer may have any other's address, so it is
  // kept apart.
  auto getKey = [&](size_t index) { return sizes[index] > 0 ? buffers[index] : nullptr; };
  std::map<void *, Copy> copies;
  for (size_t index = 0; index < buffers.size(); ++index) {
    Copy &copy = copies[getKey(index)];
    copy.size = std::max(int64_t(copy.size), sizes[index]);
    copy.isWritten |= index >= operandCount;
  }
  std::vector<void *> addresses(buffers.size());
  for (bool isAtEnd : {false, true}) {
    for (auto &[original, copy] : copies)
      copy.map(original, isAtEnd);
    for (size_t index = 0; index < buffers.size(); ++index)
      addresses[index] = copies.at(getKey(index)).data;
    launch(addresses.data());
  }
  for (const auto &[original, copy] : copies)
    if (copy.isWritten)
      std::copy_n(copy.data, copy.size, static_cast<char *>(original));
}

} // namespace dropforge::runtime
