// What makes a safetensors file a checkpoint. docs/training.md specifies the format.

#ifndef DROPFORGE_LIB_SUPPORT_CHECKPOINT_H
#define DROPFORGE_LIB_SUPPORT_CHECKPOINT_H

#include "lib/Support/Arrays/Safetensors.h"

#include <stdexcept>

namespace dropforge {

/// The metadata key that marks a checkpoint, and the value that this release writes.
constexpr const char *checkpointVersionKey = "dropforge.format", *checkpointVersion = "1";
/// The prefix of each tensor's name that is not one of the model's initializers.
constexpr std::string_view optimizerStatePrefix = "dropforge.";

/// Whether the file is a checkpoint, and not just weights. Throws if its format is too new.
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
