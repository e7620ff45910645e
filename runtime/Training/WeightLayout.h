// Restores a frozen weight from the layout in which the kernels read it.

#ifndef DROPFORGE_RUNTIME_TRAINING_WEIGHTLAYOUT_H
#define DROPFORGE_RUNTIME_TRAINING_WEIGHTLAYOUT_H

#include "dropforge/abi.h"

#include <string>

namespace dropforge::runtime {

/// The bytes that the ONNX file had.
std::string undoLayout(const DfWeightLayout &layout, const char *stored);

} // namespace dropforge::runtime

#endif
