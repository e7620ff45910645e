// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), with one block in each lane.

#ifndef DROPFORGE_CODEGEN_BUILDER_PHILOX_H
#define DROPFORGE_CODEGEN_BUILDER_PHILOX_H

#include "codegen/Builder/Bits.h"

namespace dropforge {

/// Each 32-bit word sits in the low half of a 64-bit lane, and the high half means nothing. A CPU
/// multiplies such lanes to their full product in one instruction, with no shuffles.
std::array<Words, 4> emitPhilox(std::array<Words, 4> counter, std::array<Words, 2> key);

inline Words getLowHalf(Words words) { return words & uint64_t(UINT32_MAX); }

} // namespace dropforge

#endif
