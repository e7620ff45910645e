// The op that calls a GPU's library.

#ifndef DROPFORGE_IR_OPS_LIBRARYCALL_H
#define DROPFORGE_IR_OPS_LIBRARYCALL_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/LibraryCallEnums.h"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/LibraryCall.h.inc"

#endif
