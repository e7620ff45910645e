// Conversions between floats and the integer codes that stand for them.

#ifndef DROPFORGE_IR_OPS_QUANTIZE_H
#define DROPFORGE_IR_OPS_QUANTIZE_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Quantize.h.inc"

#endif
