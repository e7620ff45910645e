// The call from a function that the runtime starts, which takes plain integers and pointers, to a
// generated kernel, which takes `index` values and memrefs.

#ifndef DROPFORGE_CODEGEN_HOST_CALLKERNEL_H
#define DROPFORGE_CODEGEN_HOST_CALLKERNEL_H

#include "codegen/Dialects.h"

namespace dropforge {

/// Calls `kernel`. `arguments` are in the kernel's order, with an `i64` for each `index` and a
/// pointer for each memref.
void callKernel(ImplicitLocOpBuilder &builder, func::FuncOp kernel, SmallVector<Value> arguments);

} // namespace dropforge

#endif
