// Reads a model's inputs and initializers, and applies the options that change them: fixed sizes
// and shapes, inputs made constant, and replaced weights.

#ifndef DROPFORGE_LIB_ONNX_FILE_SIGNATURE_H
#define DROPFORGE_LIB_ONNX_FILE_SIGNATURE_H

#include "dropforge/IR/Dim.h"
#include "lib/Onnx/File/TensorReader.h"
#include "llvm/ADT/StringSet.h"

namespace dropforge {

/// An input that the caller passes at run time.
struct ModelInput {
  std::string name;
  RankedTensorType type;
  /// The initializer of the same name, if there is one. It makes the input optional.
  std::optional<HostTensor> defaultValue;
  /// `type` in a general variant, where each symbolic axis has a symbol of its own.
  RankedTensorType generalType = nullptr;
};

/// The tensors that the model's graph starts from.
struct Signature {
  /// The run-time inputs, in the file's order.
  std::vector<ModelInput> inputs;
  /// The initializers, and the inputs that the options turn into constants, by name.
  llvm::StringMap<HostTensor> constants;
  /// The names of the inputs that are sequences. Each is passed as one tensor, whose first axis
  /// runs over the items.
  llvm::StringSet<> sequences;
  /// The names of the initializers that `ImportOptions::weights` replaced.
  std::vector<std::string> replaced;
  /// The tensors of `ImportOptions::weights` that are not initializers, but parameters of low-rank
  /// adapters, and the alpha that it records for them.
  std::map<std::string, HostTensor> adapterWeights;
  std::optional<double> adapterAlpha;
  /// For each symbol that only the general types have, the file's symbol for its axis.
  std::map<Dim, Dim> namesakes;
};

/// Refuses options that name a dimension or an input which `graph` does not have.
void checkOptionNames(const onnx::GraphProto &graph, const ImportOptions &options);

/// Reads the signature. The initializers' bytes move out of `model`.
Signature readSignature(MLIRContext *context, onnx::ModelProto &model, TensorReader &tensors,
                        const ImportOptions &options);

/// Refuses a `name` that a caller could not write in C, in Python or in a checkpoint. `kind` says
/// what it names, such as "input".
void checkPublicName(StringRef kind, StringRef name);

} // namespace dropforge

#endif
