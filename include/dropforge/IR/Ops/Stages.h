// The stages into which a GPU splits a reduction or a sort, so that many blocks can work on it.

#ifndef DROPFORGE_IR_OPS_STAGES_H
#define DROPFORGE_IR_OPS_STAGES_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/ReduceEnums.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Stages.h.inc"

#endif
