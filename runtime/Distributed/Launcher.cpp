#include "runtime/Distributed/Launcher.h"

#include "lib/Support/Numbers.h"

#include <cstdlib>
#include <vector>

namespace dropforge::runtime {

/// Launchers that Open MPI does not work with are known too, so that they can be refused.
std::optional<Launch> findLaunch() {
  // The innermost comes first. A batch script has SLURM_NTASKS, but only srun starts a step.
  std::vector<const char *> sizes = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"};
  if (std::getenv("TORCHELASTIC_RUN_ID"))
    sizes.push_back("WORLD_SIZE");
  sizes.push_back("SLURM_STEP_NUM_TASKS");
  for (const char *variable : sizes)
    if (const char *text = std::getenv(variable)) {
      Launch launch = {fromText<int>(text), std::string(variable) + "=" + text};
      return launch.ranks == 1 ? std::nullopt : std::optional(launch);
    }
  if (const char *rank = std::getenv("PMIX_RANK"))
    return Launch{std::nullopt, std::string("PMIX_RANK=") + rank};
  return std::nullopt;
}

} // namespace dropforge::runtime
