// Declaring the ops of ONNX Runtime's own domain, whose schemas the ONNX library lacks.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_CONTRIBSCHEMA_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_CONTRIBSCHEMA_H

#include "dropforge/IR/Support.h"

#include <onnx/defs/schema.h>

namespace dropforge {

/// The schema of an op of `com.microsoft` with one output. `inputs` has their names, separated by
/// spaces. A name ends in `?` if the input is optional, and in `*` if it repeats. The schema admits
/// any element type, so the converter checks those.
onnx::OpSchema declareContribOp(const char *name, StringRef inputs);

} // namespace dropforge

#endif
