// Finding a kernel's stray access, which an arena would hide.

#ifndef DROPFORGE_RUNTIME_CPU_GUARDPAGES_H
#define DROPFORGE_RUNTIME_CPU_GUARDPAGES_H

#include <cstdint>
#include <functional>
#include <span>

namespace dropforge::runtime {

/// Calls `launch` on copies of the buffers that start right after a page that faults, and again on
/// copies that end right before one. Then it copies the results back. Operands come first, and are
/// read-only unless a result takes their place.
void runBetweenGuardPages(std::span<void *const> buffers, const int64_t *sizes, size_t operandCount,
                          const std::function<void(void *const *)> &launch);

} // namespace dropforge::runtime

#endif
