// The op that grows a session's state in place.

#ifndef DROPFORGE_IR_OPS_APPEND_H
#define DROPFORGE_IR_OPS_APPEND_H

#include "dropforge/IR/Dialect.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Append.h.inc"

#endif
