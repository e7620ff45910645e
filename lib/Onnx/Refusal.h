// How the importer gives up.

#ifndef DROPFORGE_LIB_ONNX_REFUSAL_H
#define DROPFORGE_LIB_ONNX_REFUSAL_H

#include "dropforge/IR/Conventions.h"

#include <stdexcept>

namespace dropforge {

/// The ONNX library reports bad models by exception, and the importer does the same. `importOnnx`
/// turns both into diagnostics, so none escapes this folder or unwinds through MLIR.
template <typename... Values>
[[noreturn]] void refuse(const char *format, Values &&...values) {
  throw std::runtime_error(formatv(format, std::forward<Values>(values)...).str());
}

/// Runs `read`, and names the tensor in a refusal.
template <typename Read>
auto about(StringRef kind, StringRef name, Read read) {
  try {
    return read();
  } catch (const std::runtime_error &error) {
    refuse("{0} {1}: {2}", kind, quote(name), error.what());
  }
}

} // namespace dropforge

#endif
