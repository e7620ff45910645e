// `df.pack` at compile time. Most of a model's bytes pass through it.

#ifndef DROPFORGE_LIB_IR_EVAL_PACKMATRIX_H
#define DROPFORGE_LIB_IR_EVAL_PACKMATRIX_H

#include "dropforge/IR/HostTensor.h"
#include "dropforge/IR/Packing.h"

namespace dropforge {

/// Packs `matrix` into a tensor of `elementType` and `shape`.
HostTensor packMatrix(const HostTensor &matrix, Packing packing, Type elementType,
                      ArrayRef<int64_t> shape);

} // namespace dropforge

#endif
