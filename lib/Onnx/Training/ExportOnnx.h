// A model as an ONNX file for inference.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_EXPORTONNX_H
#define DROPFORGE_LIB_ONNX_TRAINING_EXPORTONNX_H

#include "lib/Onnx/GraphImporter.h"

namespace dropforge {

/// The file's bytes, less those of the model's variables. Every length in it already counts them,
/// so the runtime exports a trained model by inserting them, and needs no protobuf.
struct InferenceModel {
  InferenceModel(LoadedModel &model, const MaskDropouts &maskDropouts);

  /// Protobuf cannot read more than 2 GiB.
  bool fitsOneFile() const { return !bytes.empty(); }

  std::string bytes;
  /// Where each variable belongs in `bytes`. They follow the order of the variables.
  llvm::StringMap<int64_t> holes;
};

} // namespace dropforge

#endif
