// The ONNX front end: imports a model into the df dialect, and writes it back as an ONNX file for
// inference.

#ifndef DROPFORGE_ONNX_IMPORT_H
#define DROPFORGE_ONNX_IMPORT_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/Options.h"

namespace dropforge {

/// A serialised protobuf message, or the text syntax of ONNX's parser (`.onnxtxt`).
enum class OnnxSyntax : uint8_t { Binary, Text };

/// An ONNX model in memory.
struct OnnxSource {
  StringRef contents;
  OnnxSyntax syntax;
  /// The folder in which external weights are looked up. Without it, a model that has any is
  /// refused.
  std::optional<StringRef> folder;
};

/// An initializer that is not trained, and why.
struct FrozenTensor {
  std::string name;
  /// A clause that completes the sentence "it is not trained, since ...".
  std::string reason;
};

/// What an import finds out about a model that is not part of the IR.
struct ModelNotes {
  /// The file's `metadata_props`, and fields such as "onnx.producer_name".
  std::map<std::string, std::string> metadata;
  /// The files of external weights that were read, relative to the model's folder.
  std::vector<std::string> externalFiles;
  /// The initializers that are not trained, although the options do not exclude them.
  std::vector<FrozenTensor> frozen;
};

/// Imports a model as a module with the function `@main`. With a loss in the `options`, the module
/// also has `@forward`, a `df.training` and the variables. The result does not depend on the
/// target. Returns null after emitting an error.
OwningOpRef<ModuleOp> importOnnx(MLIRContext &context, const OnnxSource &source,
                                 const ImportOptions &options, ModelNotes &notes);

/// Imports only the node at `position` in the model's graph, as a module whose inputs and outputs
/// are the node's. That tells whether the node is supported: it takes the same path as in
/// `importOnnx`, and a refusal is an error with the same code and fix-its. Returns null after
/// emitting one.
///
/// The node's inputs are constant if they are initializers or come from Constant nodes. The others
/// have the types that the file records for them.
OwningOpRef<ModuleOp> importOnnxNode(MLIRContext &context, const OnnxSource &source,
                                     size_t position, ImportOptions options);

class OnnxFile;
/// Writes a file to where it belongs. It may throw a `std::runtime_error`.
using OnnxWriter = function_ref<void(const OnnxFile &)>;

/// Hands the model to `writer` as binary ONNX for inference: dropout is off, BatchNorm uses its
/// running statistics, and the options' weights, constants and sizes are applied. By then `notes`
/// is filled in.
LogicalResult writeInferenceOnnx(MLIRContext &context, const OnnxSource &source,
                                 const ImportOptions &options, ModelNotes &notes,
                                 OnnxWriter writer);

} // namespace dropforge

#endif
