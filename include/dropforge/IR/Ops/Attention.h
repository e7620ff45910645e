// Fused attention, its gradient, and the two ops that help it skip and split keys.

#ifndef DROPFORGE_IR_OPS_ATTENTION_H
#define DROPFORGE_IR_OPS_ATTENTION_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Attention.h.inc"

#endif
