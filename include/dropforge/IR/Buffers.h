// Which values of a fused function are buffers, and which only view one.

#ifndef DROPFORGE_IR_BUFFERS_H
#define DROPFORGE_IR_BUFFERS_H

#include "dropforge/IR/Dialect.h"

namespace dropforge {

/// Whether `op` gives its operand's bytes another type, and so needs no kernel. `op` may be null.
bool isView(Operation *op);
/// The value whose bytes `value` shares, past all views.
Value getViewedValue(Value value);

/// Whether `op` is a kernel, a library call or an outlined loop, whose results are buffers in the
/// memory plan. `op` may be null.
bool writesBuffers(Operation *op);
/// Where the memory plan puts a result. Null before the plan exists.
PlaceAttr getPlace(OpResult result);

} // namespace dropforge

#endif
