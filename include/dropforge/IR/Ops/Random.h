// Ops that draw random numbers.

#ifndef DROPFORGE_IR_OPS_RANDOM_H
#define DROPFORGE_IR_OPS_RANDOM_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/RandomEnums.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Random.h.inc"

#endif
