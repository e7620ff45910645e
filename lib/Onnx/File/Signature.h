// A model's inputs, with the caller's options applied.

#ifndef DROPFORGE_LIB_ONNX_FILE_SIGNATURE_H
#define DROPFORGE_LIB_ONNX_FILE_SIGNATURE_H

#include "lib/Onnx/File/TensorReader.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {

struct ModelInput {
  std::string name;
  RankedTensorType type;
  std::optional<HostTensor> defaultValue;
};

struct Signature {
  /// What a caller passes at run time.
  std::vector<ModelInput> inputs;
  /// The initializers, and the inputs that the options fix.
  llvm::StringMap<HostTensor> constants;
  /// The inputs whose first axis runs over a sequence.
  llvm::StringSet<> sequences;
  /// The initializers that `--weights` has replaced.
  std::vector<std::string> replaced;
};

Signature readSignature(MLIRContext *context, onnx::ModelProto &model, TensorReader &tensors,
                        const ImportOptions &options);

/// Refuses a name that a caller could not spell, in C, in Python or in a checkpoint.
void checkPublicName(StringRef kind, StringRef name);

} // namespace dropforge

#endif
