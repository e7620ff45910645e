#include "passes/Memory/Placement.h"

#include "dropforge/IR/Conventions.h"
#include "passes/TypicalSizes.h"

#include <map>
#include <set>

namespace dropforge {
namespace {

/// Placing by size takes quadratic time. More allocations than this are placed in program order.
constexpr size_t maxSearched = 8192;

bool areLiveTogether(const Allocation &lhs, const Allocation &rhs) {
  return lhs.first <= rhs.last && rhs.first <= lhs.last;
}

int64_t getAlignedSize(const Dim &bytes) {
  return int64_t(llvm::alignTo(bytes.getConstantTerm(), bufferAlignment));
}

int64_t getEnd(const Allocation &allocation) {
  return allocation.offset + getAlignedSize(allocation.bytes);
}

/// The heuristic known as greedy by size. From the largest allocation to the smallest, each goes
/// into the tightest gap between the placed ones that are live with it, or else above them all.
int64_t placeInGaps(MutableArrayRef<Allocation *> allocations) {
  llvm::sort(allocations, [](auto *lhs, auto *rhs) {
    return std::tie(rhs->bytes, lhs->first) < std::tie(lhs->bytes, rhs->first);
  });
  int64_t size = 0;
  SmallVector<Allocation *> placed; // Sorted by offset.
  for (Allocation *allocation : allocations) {
    int64_t needed = getAlignedSize(allocation->bytes), end = 0, tightest = INT64_MAX;
    for (Allocation *other : placed) {
      if (!areLiveTogether(*other, *allocation))
        continue;
      if (int64_t gap = other->offset - end; gap >= needed && gap < tightest) {
        tightest = gap;
        allocation->offset = end;
      }
      end = std::max(end, getEnd(*other));
    }
    if (tightest == INT64_MAX)
      allocation->offset = end;
    size = std::max(size, getEnd(*allocation));
    placed.insert(std::ranges::upper_bound(placed, allocation->offset, {}, &Allocation::offset),
                  allocation);
  }
  return size;
}

} // namespace

int64_t placeAtOffsets(MutableArrayRef<Allocation *> allocations) {
  if (allocations.size() <= maxSearched)
    return placeInGaps(allocations);
  // The slots are laid end to end.
  SmallVector<int64_t> starts = {0};
  for (const Dim &size : placeInSlots(allocations, 0))
    starts.push_back(starts.back() + getAlignedSize(size));
  for (Allocation *allocation : allocations)
    allocation->offset = starts[std::exchange(allocation->slot, 0)];
  return starts.back();
}

/// Greedy by size again. A slot gets its size from its first allocation, so a small one that lives
/// long, as an activation does in training, never holds a slot that a larger one needs.
Shape placeInSharedSlots(ArrayRef<Allocation *> allocations, int64_t firstSlot) {
  if (allocations.size() > maxSearched)
    return placeInSlots(allocations, firstSlot);
  auto bySize = llvm::map_to_vector(
      allocations, [](Allocation *own) { return std::pair(estimateSize(own->bytes), own); });
  std::ranges::sort(bySize, {},
                    [](const auto &own) { return std::pair(-own.first, own.second->first); });
  Shape sizes;
  SmallVector<std::map<int64_t, const Allocation *>> occupants; // By the time of their last use.
  for (Allocation *allocation : llvm::make_second_range(bySize)) {
    auto isFree = [&](size_t slot) {
      auto next = occupants[slot].lower_bound(allocation->first);
      return next == occupants[slot].end() || !areLiveTogether(*next->second, *allocation);
    };
    // The best slot is the smallest that is provably large enough. Any other may have to grow.
    auto free = llvm::filter_to_vector(llvm::reverse(llvm::seq(sizes.size())), isFree);
    const size_t *fitting = llvm::find_if(
        free, [&](size_t slot) { return isKnownLessOrEqual(allocation->bytes, sizes[slot]); });
    size_t slot = fitting != free.end() ? *fitting : free.empty() ? sizes.size() : free.front();
    if (slot == sizes.size()) {
      sizes.push_back(allocation->bytes);
      occupants.emplace_back();
    }
    sizes[slot] = max(sizes[slot], allocation->bytes);
    occupants[slot].emplace(allocation->last, allocation);
    allocation->slot = int64_t(slot) + firstSlot;
  }
  return sizes;
}

/// This is linear-scan register allocation, with slots for registers and no limit on their number.
Shape placeInSlots(ArrayRef<Allocation *> allocations, int64_t firstSlot) {
  Shape sizes;
  std::multimap<int64_t, size_t> busyUntil;
  std::map<Dim, std::set<size_t>> freeBySize;
  for (Allocation *allocation : allocations) {
    for (; !busyUntil.empty() && busyUntil.begin()->first < allocation->first;
         busyUntil.erase(busyUntil.begin()))
      freeBySize[sizes[busyUntil.begin()->second]].insert(busyUntil.begin()->second);
    // The best free slot has the same size. Next comes one that is provably large enough, then one
    // that must grow to this size, and last one whose size becomes a `max` of the two.
    auto rank = [&](const auto &candidates) {
      const auto &[size, slots] = candidates;
      return std::pair(size == allocation->bytes                     ? 0
                       : isKnownLessOrEqual(allocation->bytes, size) ? 1
                       : isKnownLessOrEqual(size, allocation->bytes) ? 2
                                                                     : 3,
                       *slots.begin());
    };
    size_t slot = sizes.size();
    if (auto best = std::ranges::min_element(freeBySize, {}, rank); best != freeBySize.end()) {
      slot = best->second.extract(best->second.begin()).value();
      if (best->second.empty())
        freeBySize.erase(best);
    } else {
      sizes.push_back(allocation->bytes);
    }
    // The runtime resizes a block for each buffer in it, so a block needs no maximum.
    sizes[slot] = allocation->bytes.isDataDependent() ? allocation->bytes
                                                      : max(sizes[slot], allocation->bytes);
    busyUntil.emplace(allocation->last, slot);
    allocation->slot = int64_t(slot) + firstSlot;
  }
  return sizes;
}

} // namespace dropforge
