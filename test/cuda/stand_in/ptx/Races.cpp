#include "test/cuda/stand_in/ptx/Races.h"

#include "test/cuda/stand_in/ptx/Machine.h"

namespace standin::ptx {

void RaceDetector::startBlock(unsigned index) {
  block = index;
  blockTime = barrierTime = ++now;
  fenceTime = 0;
  sharedPages.clear();
  lastPage = nullptr;
}

void RaceDetector::passWarpBarrier(unsigned firstThread, uint32_t lanes) {
  ++now;
  forEachLane(lanes, [&](unsigned lane) { warpBarrierTimes[firstThread + lane] = now; });
}

void RaceDetector::refine(Page &page, unsigned shift) {
  std::vector<Cell> finer(pageSize >> shift);
  if (!page.cells.empty())
    for (size_t index = 0; index < finer.size(); ++index)
      finer[index] = page.cells[index << shift >> page.shift];
  page = {shift, std::move(finer)};
}

inline bool RaceDetector::happensBefore(const Record &earlier, unsigned thread) const {
  if (earlier.time == 0)
    return true;
  if (earlier.time < blockTime)
    return earlier.time < fenceTime;
  if (earlier.spansBlocks && fenceTime == 0)
    return false;
  unsigned spread = earlier.spread | (earlier.thread ^ thread);
  return spread == 0 || earlier.time < barrierTime ||
         (spread < 32 && earlier.time < warpBarrierTimes[thread] &&
          earlier.time < warpBarrierTimes[earlier.thread]);
}

inline void RaceDetector::merge(Record &record, Record latest) const {
  if (!happensBefore(record, latest.thread)) {
    latest.spansBlocks = record.spansBlocks || record.time < blockTime;
    latest.spread = record.spread | (record.thread ^ latest.thread);
  }
  record = latest;
}

void RaceDetector::report(const Record &earlier, unsigned thread, bool isShared) const {
  std::string other = earlier.spansBlocks || earlier.time < blockTime ? "another block"
                      : earlier.spread ? "other threads"
                                       : "thread " + std::to_string(earlier.thread);
  throw Violation(std::string("a data race on ") + (isShared ? "shared" : "global") +
                  " memory: no barrier separates thread " + std::to_string(thread) + " of block " +
                  std::to_string(block) + " from `" + function.code[earlier.instruction].text +
                  "` in " + other);
}

void RaceDetector::record(Access access, bool isShared, uint64_t address, unsigned size,
                          unsigned thread, unsigned instruction) {
  if (!lastPage || address / pageSize != lastPageNumber) {
    lastPageNumber = address / pageSize;
    lastPage = &(isShared ? sharedPages : globalPages)[lastPageNumber];
  }
  Page &page = *lastPage;
  if (page.cells.empty() || size >> page.shift == 0)
    refine(page, std::countr_zero(size));
  Record latest = {.time = now,
                   .instruction = instruction,
                   .isAtomic = access == Access::Atomic,
                   .thread = uint16_t(thread)};
  Cell *cell = &page.cells[address % pageSize >> page.shift];
  for (Cell *end = cell + (size >> page.shift); cell != end; ++cell) {
    bool commutes =
        cell->store.isAtomic ? access == Access::Atomic : access == Access::RepeatedStore;
    if (!commutes && !happensBefore(cell->store, thread))
      report(cell->store, thread, isShared);
    if (access == Access::Load || access == Access::NonCoherentLoad) {
      require(access == Access::Load || cell->store.time == 0,
              "a non-coherent load reads what the same launch has stored");
      merge(cell->load, latest);
    } else {
      if (!happensBefore(cell->load, thread))
        report(cell->load, thread, isShared);
      merge(cell->store, latest);
    }
  }
}

} // namespace standin::ptx
