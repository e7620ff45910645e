// The ops that `--df-winograd` makes of a convolution.

#ifndef DROPFORGE_IR_OPS_WINOGRAD_H
#define DROPFORGE_IR_OPS_WINOGRAD_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Winograd.h.inc"

#endif
