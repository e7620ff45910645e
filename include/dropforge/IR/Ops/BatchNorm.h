// Batch normalisation.

#ifndef DROPFORGE_IR_OPS_BATCHNORM_H
#define DROPFORGE_IR_OPS_BATCHNORM_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/BatchNorm.h.inc"

#endif
