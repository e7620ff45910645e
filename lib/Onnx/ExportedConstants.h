// Initializers that the file's exporter marks as no parameters of the model.

#ifndef DROPFORGE_LIB_ONNX_EXPORTEDCONSTANTS_H
#define DROPFORGE_LIB_ONNX_EXPORTEDCONSTANTS_H

#include "lib/Onnx/ModelFile.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {

/// The names of buffers, of literals in the model's code, and of what was folded from those alone.
llvm::StringSet<> findExportedConstants(const onnx::GraphProto &graph);

} // namespace dropforge

#endif
