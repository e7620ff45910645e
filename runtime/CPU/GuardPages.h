// A debugging aid that makes a kernel crash on an out-of-bounds access. In the arena, such an
// access would only hit a neighbouring buffer.

#ifndef DROPFORGE_RUNTIME_CPU_GUARDPAGES_H
#define DROPFORGE_RUNTIME_CPU_GUARDPAGES_H

#include <cstdint>
#include <functional>
#include <span>

namespace dropforge::runtime {

/// Calls `launch` twice on copies of the buffers: first each starts right after an inaccessible
/// page, and then each ends right before one. Afterwards the results are copied back. The first
/// `operandCount` buffers are mapped read-only, unless a result overwrites them in place.
void runBetweenGuardPages(std::span<void *const> buffers, const int64_t *sizes, size_t operandCount,
                          const std::function<void(void *const *)> &launch);

} // namespace dropforge::runtime

#endif
