// The memory plan: gives every intermediate buffer a place at compile time, so that a run allocates
// nothing.
//
// Lifetimes. Kernels run in program order, so a buffer is live from the kernel that writes it to
// the last one that reads it. Buffers with disjoint lifetimes can share bytes.
//
// In-place reuse. A kernel that reads an input element by element, and is its last reader, writes
// its result over that input. The two buffers then form one *allocation*. Below, `c` overwrites
// `b`, and `d` reuses the bytes of `a`, which is dead by then:
//
//   kernel              0    1    2    3    4       place
//   a = conv(x)         a----a                      slot 0 at 0
//   b = pool(a)              b----b                 slot 0 at 4096
//   c = dropout(b)                c----c            slot 0 at 4096
//   d = conv(c)                        d----d       slot 0 at 0
//   y = softmax(d)                          y       output 0
//
// Sizes. Where an allocation goes depends on when its size is known:
// - A static size gets a byte offset in slot 0 of the arena.
// - A symbolic size, such as `256*batch*seq`, is known when a run starts. Two such sizes cannot be
//   ordered in general, so they cannot be packed at offsets. Each allocation takes a whole *slot*,
//   whose size is the symbolic maximum of all that use it in turn. A run evaluates the slots' sizes
//   on entry, and lays the slots end to end in the arena.
// - A data-dependent size is known only in the middle of a run. It gets a *block*, which is like a
//   slot but lies outside the arena, so that the runtime can grow it.
//
// The function's results need no allocation, since their kernels write them straight to the
// outputs. Nor do the rows of a `df.append`, which go straight to the end of their state.
// VerifyPlan.cpp checks the finished plan.

#include "dropforge/Passes/Passes.h"
#include "passes/Memory/Lifetimes.h"
#include "passes/Memory/Placement.h"

#include <deque>

namespace dropforge {

#define GEN_PASS_DEF_PLANMEMORY
#include "dropforge/Passes/Passes.h.inc"

namespace {

struct PlanMemory : impl::PlanMemoryBase<PlanMemory> {
  using Base::Base;

  void runOnOperation() override {
    // Give each buffer an allocation: that of an input which it can overwrite, or a new one.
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
      ++numBuffers;
      if (allocation)
        ++numInPlace;
      else
        allocation = &allocations.emplace_back(getByteSize(lifetime.value), lifetime.first, 0);
      allocation->last = reuse ? lifetime.last : INT64_MAX;
      allocationOf[lifetime.value] = allocation;
    }

    // Place the allocations, by how early their sizes are known.
    SmallVector<Allocation *> fixed, symbolic, dataDependent;
    for (Allocation &allocation : allocations)
      (allocation.bytes.isStatic()          ? fixed
       : allocation.bytes.isDataDependent() ? dataDependent
                                            : symbolic)
          .push_back(&allocation);
    Shape slots = {placeAtOffsets(fixed)};
    slots.append(placeInSharedSlots(symbolic, 1));
    numBlocks += placeInSlots(dataDependent, 0).size();
    numStaticBytes += slots.front().getConstantTerm();
    numSlots += slots.size() - 1;
    getOperation()->setAttr(slotsAttrName, DimsAttr::get(&getContext(), slots));

    // Record each buffer's place on the op that writes it.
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
