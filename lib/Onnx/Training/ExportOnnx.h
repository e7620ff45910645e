// Writes a model back as an ONNX file for inference.
//
// A training module must be able to export its trained weights as ONNX, but the runtime does not
// link protobuf. So the compiler serialises the whole file ahead of time, and leaves a hole where
// each variable's raw data belongs:
//
//     [model] [graph length] [nodes] [name, shape, length] HOLE [name, shape, length] HOLE ...
//
// A variable never changes its size, so every length prefix can already count the missing bytes.
// The runtime exports by copying `bytes`, and inserting each variable's current value at its hole.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_EXPORTONNX_H
#define DROPFORGE_LIB_ONNX_TRAINING_EXPORTONNX_H

#include "lib/Onnx/GraphImporter.h"

namespace dropforge {

/// The serialised file. For a model without variables it has no holes, and is complete.
struct OnnxExport {
  OnnxExport(LoadedModel &model, const MaskDropouts &maskDropouts);

  /// False if the file would exceed protobuf's limit of 2 GiB. `bytes` is then empty.
  bool fitsOneFile() const { return !bytes.empty(); }

  std::string bytes;
  /// The offset in `bytes` at which each variable is inserted. The offsets ascend in the order of
  /// the variables.
  llvm::StringMap<int64_t> holes;
};

} // namespace dropforge

#endif
