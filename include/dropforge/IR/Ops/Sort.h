// The op behind TopK, Unique and NonMaxSuppression.

#ifndef DROPFORGE_IR_OPS_SORT_H
#define DROPFORGE_IR_OPS_SORT_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Sort.h.inc"

#endif
