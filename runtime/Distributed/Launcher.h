// What the environment says of the launcher that started this process.

#ifndef DROPFORGE_RUNTIME_DISTRIBUTED_LAUNCHER_H
#define DROPFORGE_RUNTIME_DISTRIBUTED_LAUNCHER_H

#include <optional>
#include <string>

namespace dropforge::runtime {

struct Launch {
  /// Unknown if the launcher does not say.
  std::optional<int> ranks;
  /// Such as "OMPI_COMM_WORLD_SIZE=8".
  std::string evidence;
};

/// Nothing if the process is on its own.
std::optional<Launch> findLaunch();

} // namespace dropforge::runtime

#endif
