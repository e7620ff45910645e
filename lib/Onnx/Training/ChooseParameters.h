// Which initializers training changes.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_CHOOSEPARAMETERS_H
#define DROPFORGE_LIB_ONNX_TRAINING_CHOOSEPARAMETERS_H

#include "dropforge/IR/Ops/StateEnums.h"
#include "dropforge/Onnx/Import.h"
#include "lib/Onnx/File/Signature.h"
#include "lib/Onnx/Training/UseTracer.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {

struct Variables {
  /// In the file's order.
  llvm::MapVector<StringRef, VariableKind> kinds;
  /// The running means of the BatchNorms that are not frozen.
  llvm::StringSet<> moving;
  /// What looks like a weight and is not trained, although the options would allow it.
  std::vector<FrozenTensor> frozen;
};

/// Makes a trial import in which only the given variables are not constants, and traces its loss.
using TrialImport = function_ref<void(const Variables &, UseTracer &)>;

/// The names live as long as `graph`.
Variables chooseVariables(Location location, const onnx::GraphProto &graph,
                          const Signature &signature, const ImportOptions &options,
                          TrialImport tryImport);

} // namespace dropforge

#endif
