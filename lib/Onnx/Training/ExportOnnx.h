// Turns a model back into an ONNX file for inference.
//
// A training module must be able to export its trained weights as ONNX, and should not hold its
// frozen weights a second time for that. So the result is an outline, which lacks those
// initializers. lib/Support/OnnxFile.h puts the file together.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_EXPORTONNX_H
#define DROPFORGE_LIB_ONNX_TRAINING_EXPORTONNX_H

#include "lib/Onnx/GraphImporter.h"

namespace dropforge {

/// Replaces the main graph's Constant nodes that may hold weights with constants of the signature.
/// Those are not trained, and an export writes them as initializers.
void hoistConstantNodes(LoadedModel &model);

struct OnnxExport {
  /// The outline lacks the model's variables, its large initializers, and those in `leftOut`.
  OnnxExport(LoadedModel &model, const MaskDropouts &maskDropouts,
             const llvm::StringSet<> &leftOut = {});

  /// Empty if even this would exceed protobuf's limit of 2 GiB.
  std::string outline;
  /// The initializers that the outline lacks, other than the variables.
  std::vector<std::pair<std::string, HostTensor>> frozen;
};

} // namespace dropforge

#endif
