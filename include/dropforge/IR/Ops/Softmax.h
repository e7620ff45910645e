// Softmax and its gradient.

#ifndef DROPFORGE_IR_OPS_SOFTMAX_H
#define DROPFORGE_IR_OPS_SOFTMAX_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Softmax.h.inc"

#endif
