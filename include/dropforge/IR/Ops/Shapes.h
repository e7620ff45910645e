// Ops about symbolic sizes: shape checks, and bindings of data-dependent symbols.

#ifndef DROPFORGE_IR_OPS_SHAPES_H
#define DROPFORGE_IR_OPS_SHAPES_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/ElementwiseEnums.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Shapes.h.inc"

#endif
