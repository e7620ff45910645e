// The GPU's schedule for kernels with no leading op.

#include "codegen/Schedules/Elementwise.h"

namespace dropforge {

void scheduleGpuElementwise(KernelBuilder &builder) { emitElementwiseRows(builder); }

} // namespace dropforge
