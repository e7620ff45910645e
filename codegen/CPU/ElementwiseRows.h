// The loop nest for a kernel with no leading op, whose ops are all elementwise or only move data.

#ifndef DROPFORGE_CODEGEN_CPU_ELEMENTWISEROWS_H
#define DROPFORGE_CODEGEN_CPU_ELEMENTWISEROWS_H

#include "codegen/Schedules/Schedule.h"

namespace dropforge {

/// Visits the results in row-major order. The last few axes are flattened into *rows*, which are
/// covered with vectors. A task takes several short rows, or a piece of a long one.
void emitElementwiseRows(KernelBuilder &builder);

} // namespace dropforge

#endif
