// A kernel, first as a group of fused ops and then as the launch of a function.

#ifndef DROPFORGE_IR_OPS_KERNELS_H
#define DROPFORGE_IR_OPS_KERNELS_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Kernels.h.inc"

#endif
