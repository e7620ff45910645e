// The sizes of a GPU that passes and schedules plan for. They are an H100's, whatever the target,
// so the order of a sum follows from its shapes alone. A smaller GPU just runs the blocks in more
// waves.

#ifndef DROPFORGE_IR_GPU_H
#define DROPFORGE_IR_GPU_H

#include <cstdint>

namespace dropforge {

struct Gpu {
  static constexpr int64_t warpSize = 32;
  static constexpr int64_t multiprocessors = 132;
  /// The threads that fill the GPU.
  static constexpr int64_t residentThreads = multiprocessors * 2048;
  /// The usual size of a thread block.
  static constexpr int64_t blockThreads = 256;
  static constexpr int64_t residentBlocks = residentThreads / blockThreads;
  /// The largest block whose threads still have 128 registers each.
  static constexpr int64_t maxBlockThreads = 512;
  /// The widest load or store of one thread.
  static constexpr int64_t accessBytes = 16;
  /// The longest row that one block keeps in its registers.
  static constexpr int64_t maxRegisterRow = 32 * maxBlockThreads;
  /// How many neighbouring results a block computes, if a reduction keeps the last axis.
  static constexpr int64_t reducedColumns = 64;
};

} // namespace dropforge

#endif
