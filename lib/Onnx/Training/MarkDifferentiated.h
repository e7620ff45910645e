// Records in an imported module what the options `differentiate` and `direction` ask for.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_MARKDIFFERENTIATED_H
#define DROPFORGE_LIB_ONNX_TRAINING_MARKDIFFERENTIATED_H

#include "dropforge/Onnx/Import.h"

namespace dropforge {

/// Sets the attributes of IR/Autograd.h. The globs choose among the float inputs, and among the
/// float outputs too if any of them matches one. Refuses a glob that matches neither.
void markDifferentiated(ModuleOp module, const ImportOptions &options);

} // namespace dropforge

#endif
