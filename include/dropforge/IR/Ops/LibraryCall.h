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

/// The sizes that cuDNN's attention takes for a head, on every GPU and in both directions.
constexpr bool isCudnnHeadSize(int64_t size) { return size > 0 && size <= 128 && size % 8 == 0; }

/// The `sizes` of a `df.cudnn_attention`, by name.
struct AttentionSizes {
  explicit AttentionSizes(ArrayRef<Dim> sizes)
      : batch(sizes[0]), queries(sizes[1]), keys(sizes[2]), heads(sizes[3]), keyHeads(sizes[4]),
        keySize(sizes[5]), valueSize(sizes[6]) {}

  Dim batch, queries, keys, heads, keyHeads, keySize, valueSize;
};

/// The shape of a convolution's image or filter, as it would be with its channels last.
Shape getChannelsLastShape(Value tensor, bool hasChannelsFirst);

/// The type of the reserve space in which cuDNN keeps the mask of a dropout of `input`.
RankedTensorType getReserveType(Value input);

} // namespace dropforge

#endif
