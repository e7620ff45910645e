#include "codegen/Builder/Philox.h"

namespace dropforge {

std::array<Bits, 4> emitPhilox(std::array<Bits, 4> counter, std::array<Bits, 2> key) {
  constexpr int rounds = 10;
  constexpr std::array<uint64_t, 2> multipliers = {0xD2511F53, 0xCD9E8D57};
  constexpr std::array<uint64_t, 2> keySteps = {0x9E3779B9, 0xBB67AE85};
  for (int round = 0; round < rounds; ++round) {
    Bits first = getLowHalf(counter[0]) * multipliers[0];
    Bits second = getLowHalf(counter[2]) * multipliers[1];
    counter = {(second >> 32) ^ (counter[1] ^ key[0]), second,
               (first >> 32) ^ (counter[3] ^ key[1]), first};
    key = {key[0] + keySteps[0], key[1] + keySteps[1]};
  }
  return counter;
}

} // namespace dropforge
