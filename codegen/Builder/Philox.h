// The counter-based random number generator Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011).

#ifndef DROPFORGE_CODEGEN_BUILDER_PHILOX_H
#define DROPFORGE_CODEGEN_BUILDER_PHILOX_H

#include "codegen/Builder/Bits.h"

namespace dropforge {

/// Computes one block of four 32-bit words in each lane. Each word, given or returned, sits in the
/// low half of a 64-bit lane, and the high half holds garbage. In that layout a CPU gets the 64-bit
/// product of two words in one instruction, with no shuffles.
std::array<Bits, 4> emitPhilox(std::array<Bits, 4> counter, std::array<Bits, 2> key);

/// Clears the high half of each lane.
inline Bits getLowHalf(Bits words) { return words & uint64_t(UINT32_MAX); }

} // namespace dropforge

#endif
