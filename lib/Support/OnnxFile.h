// Writes an ONNX file from an outline and its large initializers, one initializer at a time.
//
// The runtime exports trained models, but does not link protobuf. So the compiler serialises all
// else ahead of time, and this code encodes only the initializers. Protobuf takes a message's
// fields in any order, so they can follow the rest of the graph.

#ifndef DROPFORGE_LIB_SUPPORT_ONNXFILE_H
#define DROPFORGE_LIB_SUPPORT_ONNXFILE_H

#include "lib/Support/Arrays/Safetensors.h"

#include <climits>
#include <filesystem>
#include <span>

namespace dropforge {

/// The most bytes that protobuf reads as one message.
constexpr size_t largestOnnxFile = INT_MAX;

/// Joins a serialised `ModelProto` that has no graph, and a serialised `GraphProto`.
std::string makeOnnxOutline(std::string_view model, std::string_view graph);

/// Failures throw a `std::runtime_error`.
class OnnxFile {
public:
  /// `outline` is from `makeOnnxOutline`, and must outlive this object. The bytes of an initializer
  /// have a whole byte for an element of fewer bits.
  OnnxFile(std::string_view outline, std::vector<TensorToStore> initializers);

  /// Writes one self-contained file. Throws if that would be too large.
  void write(std::ostream &os) const;

  /// Replaces the file at `path` atomically. If it would exceed `limit` bytes, the initializers go
  /// to a file of external data beside it. That gets a name which is free, so the old model stays
  /// whole until the new one replaces it. The old model's data is then removed, if this function
  /// wrote it and its name is not among `keptFiles`.
  void save(const std::filesystem::path &path, std::span<const std::string> keptFiles,
            size_t limit = largestOnnxFile) const;

private:
  size_t getGraphSize() const;
  bool fits(size_t limit) const;
  /// Writes the initializers to `data`, and returns their entries for the graph.
  std::string writeExternalData(std::ostream &data, const std::string &location) const;

  /// The fields of the model but its graph, and those of the graph.
  std::string_view model, graph;
  std::vector<TensorToStore> initializers;
};

} // namespace dropforge

#endif
