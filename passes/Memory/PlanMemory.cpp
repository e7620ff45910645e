#include "dropforge/Passes/Passes.h"
#include "passes/Memory/Lifetimes.h"

#include <deque>
#include <map>
#include <set>

namespace dropforge {

#define GEN_PASS_DEF_PLANMEMORY
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// A stretch of memory: one buffer, and those that overwrite it in place.
struct Allocation {
  Dim bytes;
  int64_t first, last;
  int64_t slot = 0, offset = 0;

  bool isLiveWith(const Allocation &other) const {
    return first <= other.last && other.first <= last;
  }
  int64_t getEnd() const {
    return offset + int64_t(llvm::alignTo(bytes.getConstantTerm(), bufferAlignment));
  }
};

/// Gives each the free slot whose size suits it best. Returns the sizes of slots `first` and up.
Shape placeInSlots(ArrayRef<Allocation *> allocations, int64_t first) {
  Shape sizes;
  std::multimap<int64_t, size_t> busyUntil;
  std::map<Dim, std::set<size_t>> freeBySize;
  for (Allocation *allocation : allocations) {
    for (; !busyUntil.empty() && busyUntil.begin()->first < allocation->first;
         busyUntil.erase(busyUntil.begin()))
      freeBySize[sizes[busyUntil.begin()->second]].insert(busyUntil.begin()->second);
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
    // A block has the size of its last buffer.
    sizes[slot] = allocation->bytes.isDataDependent() ? allocation->bytes
                                                      : max(sizes[slot], allocation->bytes);
    busyUntil.emplace(allocation->last, slot);
    allocation->slot = int64_t(slot) + first;
  }
  return sizes;
}

/// Takes the largest first, and puts each in the tightest gap between those live with it.
int64_t placeInGaps(MutableArrayRef<Allocation *> allocations) {
  llvm::sort(allocations, [](auto *lhs, auto *rhs) {
    return std::tie(rhs->bytes, lhs->first) < std::tie(lhs->bytes, rhs->first);
  });
  int64_t size = 0;
  SmallVector<Allocation *> placed; // By offset.
  for (Allocation *allocation : allocations) {
    int64_t needed = allocation->getEnd(), end = 0, tightest = INT64_MAX;
    for (Allocation *other : placed) {
      if (!other->isLiveWith(*allocation))
        continue;
      if (int64_t gap = other->offset - end; gap >= needed && gap < tightest) {
        tightest = gap;
        allocation->offset = end;
      }
      end = std::max(end, other->getEnd());
    }
    if (tightest == INT64_MAX)
      allocation->offset = end;
    size = std::max(size, allocation->getEnd());
    placed.insert(std::ranges::upper_bound(placed, allocation->offset, {}, &Allocation::offset),
                  allocation);
  }
  return size;
}

/// Searching for gaps takes time as the square of their number, so very many get slots, end to end.
int64_t placeStatic(MutableArrayRef<Allocation *> allocations) {
  constexpr size_t mostSearched = 8192;
  if (allocations.size() <= mostSearched)
    return placeInGaps(allocations);
  SmallVector<int64_t> starts = {0};
  for (const Dim &size : placeInSlots(allocations, 0))
    starts.push_back(starts.back() +
                     int64_t(llvm::alignTo(size.getConstantTerm(), bufferAlignment)));
  for (Allocation *allocation : allocations)
    allocation->offset = starts[std::exchange(allocation->slot, 0)];
  return starts.back();
}

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<Lifetime> lifetimes = findLifetimes(getOperation());
    DenseMap<Value, const Lifetime *> lifetimeOf;
    DenseMap<Value, Allocation *> allocationOf;
    std::deque<Allocation> allocations;
    for (const Lifetime &lifetime : lifetimes) {
      lifetimeOf[lifetime.value] = &lifetime;
      if (lifetime.output)
        continue;
      Allocation *allocation = nullptr;
      for (Value input : llvm::map_range(lifetime.value.getOwner()->getOperands(), getViewedValue))
        if (reuse && allocationOf.contains(input) && canOverwrite(lifetime, *lifetimeOf[input]))
          allocation = allocationOf[input];
      if (!allocation)
        allocation = &allocations.emplace_back(getByteSize(lifetime.value), lifetime.first, 0);
      allocation->last = reuse ? lifetime.last : INT64_MAX;
      allocationOf[lifetime.value] = allocation;
    }

    SmallVector<Allocation *> fixed, symbolic, late;
    for (Allocation &allocation : allocations)
      (allocation.bytes.isStatic()          ? fixed
       : allocation.bytes.isDataDependent() ? late
                                            : symbolic)
          .push_back(&allocation);
    Shape slots = {placeStatic(fixed)};
    slots.append(placeInSlots(symbolic, 1));
    placeInSlots(late, 0);
    getOperation()->setAttr(slotsAttrName, DimsAttr::get(&getContext(), slots));

    auto getPlace = [&](Value result) -> Attribute {
      if (const Allocation *allocation = allocationOf.lookup(result))
        return PlaceAttr::get(&getContext(),
                              allocation->bytes.isDataDependent() ? Storage::Block : Storage::Slot,
                              allocation->slot, allocation->offset);
      return PlaceAttr::get(&getContext(), Storage::Output, lifetimeOf[result]->output.value_or(0),
                            0);
    };
    for (Operation &op : getOperation().getOps())
      if (writesBuffers(&op))
        op.setAttr("places",
                   ArrayAttr::get(&getContext(), llvm::map_to_vector(op.getResults(), getPlace)));
  }
};

} // namespace
} // namespace dropforge
