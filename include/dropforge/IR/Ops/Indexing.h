// Ops that cut, pad, join and look up tensors.

#ifndef DROPFORGE_IR_OPS_INDEXING_H
#define DROPFORGE_IR_OPS_INDEXING_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Indexing.h.inc"

#endif
