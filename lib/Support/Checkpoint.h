// What makes a safetensors file a checkpoint. docs/training.md specifies the format.

#ifndef DROPFORGE_LIB_SUPPORT_CHECKPOINT_H
#define DROPFORGE_LIB_SUPPORT_CHECKPOINT_H

#include "lib/Support/Arrays/Safetensors.h"

#include <stdexcept>

namespace dropforge {

constexpr const char *checkpointVersionKey = "dropforge.format", *checkpointVersion = "1";
/// Starts the name of each tensor that is not one of the model's initializers.
constexpr std::string_view optimizerStatePrefix = "dropforge.";

/// Throws for a checkpoint of a format that this version cannot read.
inline bool isCheckpoint(const SafetensorsFile &file) {
  auto version = file.getMetadata().find(checkpointVersionKey);
  if (version == file.getMetadata().end())
    return false;
  if (version->second != checkpointVersion)
    throw std::runtime_error(file.getPath() + ": the checkpoint has format " + version->second +
                             ", but this version reads up to " + checkpointVersion +
                             "; upgrade Dropforge");
  return true;
}

} // namespace dropforge

#endif
