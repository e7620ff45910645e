// Matrix multiplication, and the packed layout that its GEMM reads.

#ifndef DROPFORGE_IR_OPS_MATMUL_H
#define DROPFORGE_IR_OPS_MATMUL_H

#include "dropforge/IR/Packing.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/MatMul.h.inc"

#endif
