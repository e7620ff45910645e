// Which initializers training changes.

#ifndef DROPFORGE_LIB_ONNX_VARIABLES_H
#define DROPFORGE_LIB_ONNX_VARIABLES_H

#include "dropforge/IR/Model.h"
#include "lib/Onnx/Signature.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {

struct Variables {
  /// In the file's order.
  llvm::MapVector<StringRef, VariableKind> kinds;
  /// The running means of the BatchNorms that are not frozen.
  llvm::StringSet<> moving;
};

/// For a loss that reads the tensor named `output`. The names live as long as `graph`.
Variables chooseVariables(Location location, const onnx::GraphProto &graph,
                          const Signature &signature, StringRef output,
                          const ImportOptions &options);

} // namespace dropforge

#endif
