// Ops that take no tensor: constants, symbolic sizes and indices.

#ifndef DROPFORGE_IR_OPS_SOURCES_H
#define DROPFORGE_IR_OPS_SOURCES_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Sources.h.inc"

#endif
