// Pooling and its gradient.

#ifndef DROPFORGE_IR_OPS_POOL_H
#define DROPFORGE_IR_OPS_POOL_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/PoolEnums.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Pool.h.inc"

#endif
