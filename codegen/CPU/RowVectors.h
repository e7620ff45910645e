// Covering a row with vectors, and combining them lane by lane.

#ifndef DROPFORGE_CODEGEN_CPU_ROWVECTORS_H
#define DROPFORGE_CODEGEN_CPU_ROWVECTORS_H

#include "codegen/Schedules/RowPasses.h"

namespace dropforge {

/// How many lanes a reduction along the last axis of `tensor` should use.
int64_t chooseRowWidth(KernelBuilder &builder, Value tensor);

/// Widens `vector` to `width` lanes, with the identity of `kind` in those past the end of the row.
Value padLanes(KernelBuilder &builder, Arithmetic math, BinaryKind kind, Value vector,
               const Lanes &lanes, int64_t width);

/// Combines the vectors that `element` gives for positions [0, size) into `accumulator`, lane by
/// lane, and returns it. The caller reduces its lanes.
Value accumulateRow(KernelBuilder &builder, Arithmetic math, BinaryKind kind, const Dim &size,
                    Value accumulator, RowFunction element);

} // namespace dropforge

#endif
