// Detects, from environment variables, a launcher such as mpirun that has started this process.

#ifndef DROPFORGE_RUNTIME_DISTRIBUTED_LAUNCHER_H
#define DROPFORGE_RUNTIME_DISTRIBUTED_LAUNCHER_H

#include <optional>
#include <string>

namespace dropforge::runtime {

struct Launcher {
  /// How many ranks it has started, if it says so.
  std::optional<int> ranks;
  /// The variable that shows it, for messages, such as "OMPI_COMM_WORLD_SIZE=8".
  std::string evidence;
};

/// Nothing if the process is on its own.
std::optional<Launcher> findLauncher();

} // namespace dropforge::runtime

#endif
