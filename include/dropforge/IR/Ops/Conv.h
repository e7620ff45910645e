// Convolution and its two gradients.

#ifndef DROPFORGE_IR_OPS_CONV_H
#define DROPFORGE_IR_OPS_CONV_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Conv.h.inc"

#endif
