// Dropforge's compiler as a library. Plain C++: it needs neither LLVM's headers nor MLIR's.

#ifndef DROPFORGE_COMPILER_H
#define DROPFORGE_COMPILER_H

#include "dropforge/Options.h"

#include <iosfwd>
#include <optional>
#include <string_view>

namespace dropforge {

/// A model. The name's ending says what it is: `.mlir`, `.onnxtxt`, or else binary ONNX.
struct Source {
  /// The file to read. With `contents`, only a name for messages.
  std::string path;
  std::optional<std::string_view> contents = std::nullopt;
};

struct CompileResult {
  bool succeeded() const { return error.empty(); }

  /// Names the file, the node or tensor, the rule and the value found.
  std::string error;
  std::vector<std::string> warnings;
  /// What was eliminated, fused, packed and planned, and how long each stage took.
  std::string report;
};

/// Writes what `options.emit` asks for. On failure the file at `outputPath` is untouched.
CompileResult compile(const Source &source, const std::string &outputPath,
                      const CompileOptions &options = {});
/// For the kinds of output that are text.
CompileResult compile(const Source &source, std::ostream &output, const CompileOptions &options);

} // namespace dropforge

#endif
