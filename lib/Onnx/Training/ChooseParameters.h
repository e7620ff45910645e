// Decides which initializers become the variables of a training module.
//
// ONNX does not mark parameters. A float initializer may be a weight, but also a quantisation
// scale, an attention mask, or a Resize's scales, which must stay constant for the model to import
// at all. Lists of op names cannot tell these apart reliably, so the choice is made on the IR:
// 1. A trial import converts the graph with every initializer as a constant.
// 2. `UseTracer` walks backwards from the loss, and records how it uses each initializer.
// 3. Those uses, the exporter's notes, and the options' globs decide what is trained.
//
// The trial's IR is then discarded, and the real import reads the chosen initializers with
// `df.read`.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_CHOOSEPARAMETERS_H
#define DROPFORGE_LIB_ONNX_TRAINING_CHOOSEPARAMETERS_H

#include "dropforge/IR/Ops/StateEnums.h"
#include "dropforge/Onnx/Import.h"
#include "lib/Onnx/File/Signature.h"
#include "lib/Onnx/Training/UseTracer.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {

/// The initializers that a training module keeps as state.
struct Variables {
  /// Whether each is a parameter or a statistic, in the file's order. A statistic is a BatchNorm's,
  /// or another buffer that the forward pass updates.
  llvm::MapVector<StringRef, VariableKind> kinds;
  /// The statistics that training updates, which a frozen one is not among. A running mean stands
  /// for its variance too.
  llvm::StringSet<> updated;
  /// The initializers that are not trained although the options do not exclude them, for the
  /// report.
  std::vector<FrozenTensor> frozen;
};

/// Imports the model with the given variables, and with all other initializers as constants, and
/// has the tracer follow the loss backwards.
using TrialImport = function_ref<void(const Variables &, UseTracer &)>;

/// Chooses the variables, and refuses options or models that leave training meaningless. Warnings
/// go to `location`. The names in the result point into `graph`. If there are any `adapters`'
/// parameters, those are the default choice.
Variables chooseVariables(Location location, const onnx::GraphProto &graph,
                          const Signature &signature, const ImportOptions &options,
                          const llvm::StringSet<> &adapters, TrialImport tryImport);

} // namespace dropforge

#endif
