// The ops that call cuDNN and cuBLASLt, and `LibraryCallOp`, the interface that they all have.

#ifndef DROPFORGE_IR_OPS_LIBRARYCALL_H
#define DROPFORGE_IR_OPS_LIBRARYCALL_H

#include "dropforge/IR/Dialect.h"
#include "dropforge/IR/Ops/LibraryCallEnums.h"
#include "dropforge/IR/Ops/RecurrentEnums.h"

#include "dropforge/IR/Ops/LibraryCallInterface.h.inc"

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/LibraryCall.h.inc"

namespace dropforge {

/// cuDNN convolves over at most this many spatial axes.
constexpr size_t maxCudnnSpatialRank = 3;

/// The type of the reserve space in which cuDNN keeps the mask of a dropout of `input`.
RankedTensorType getReserveType(Value input);

} // namespace dropforge

#endif
