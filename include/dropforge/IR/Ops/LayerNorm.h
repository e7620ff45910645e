// Layer normalisation and its gradient.

#ifndef DROPFORGE_IR_OPS_LAYERNORM_H
#define DROPFORGE_IR_OPS_LAYERNORM_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/LayerNorm.h.inc"

#endif
