// Finds data races with shadow memory: two threads access one byte, at least one of them writes,
// and no barrier orders them. The result does not depend on the order in which the threads ran.

#ifndef DROPFORGE_TEST_CUDA_STAND_IN_PTX_RACES_H
#define DROPFORGE_TEST_CUDA_STAND_IN_PTX_RACES_H

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace standin::ptx {

struct Function;

enum class Access : uint8_t {
  Load,
  /// `ld.global.nc`, whose cache does not see even the thread's own stores.
  NonCoherentLoad,
  Store,
  /// A store of the bytes that are there already. Several threads may store one value.
  RepeatedStore,
  Atomic
};

/// Watches one launch.
class RaceDetector {
public:
  explicit RaceDetector(const Function &function) : function(function) {}

  void startBlock(unsigned index);
  void passBarrier() { barrierTime = ++now; }
  void passWarpBarrier(unsigned firstThread, uint32_t lanes);
  /// A fence is taken to order all earlier blocks before this one. The detector does not follow the
  /// atomic flag that makes it so.
  void passFence() { fenceTime = blockTime; }

  /// Records an aligned access by a thread of the current block, and throws if it races.
  void record(Access access, bool isShared, uint64_t address, unsigned size, unsigned thread,
              unsigned instruction);

private:
  /// The latest accesses of one kind that are not ordered among themselves.
  struct Record {
    uint32_t time = 0; ///< Zero if there was no access.
    uint32_t instruction : 24 = 0;
    uint32_t isAtomic : 1 = false;
    uint32_t spansBlocks : 1 = false;
    uint16_t thread = 0;
    /// The bits in which the indices of the other threads differ from `thread`.
    uint16_t spread = 0;
  };
  struct Cell {
    Record load, store;
  };
  /// The cells of a page each cover as many bytes as the narrowest access to it so far.
  struct Page {
    unsigned shift = 0;
    std::vector<Cell> cells;
  };
  static constexpr unsigned pageSize = 512;

  static void refine(Page &page, unsigned shift);
  bool happensBefore(const Record &earlier, unsigned thread) const;
  void merge(Record &record, Record latest) const;
  [[noreturn]] void report(const Record &earlier, unsigned thread, bool isShared) const;

  const Function &function;
  std::unordered_map<uint64_t, Page> sharedPages, globalPages;
  Page *lastPage = nullptr;
  uint64_t lastPageNumber = 0;
  /// The clock advances at each barrier, and at the start of each block.
  uint32_t now = 0, blockTime = 0, barrierTime = 0, fenceTime = 0;
  std::array<uint32_t, 1024> warpBarrierTimes = {};
  unsigned block = 0;
};

} // namespace standin::ptx

#endif
