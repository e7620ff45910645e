#include "runtime/Distributed/Launcher.h"

#include "lib/Support/Numbers.h"

#include <cstdlib>
#include <vector>

namespace dropforge::runtime {

/// Also detects launchers that Open MPI does not work with, so that those get an error, and their
/// ranks do not each train alone.
std::optional<Launcher> findLauncher() {
  // Launchers can be nested, as mpirun in a Slurm job, so the innermost comes first. Slurm's own
  // SLURM_NTASKS is no evidence, since a batch script has it without any srun.
  std::vector<const char *> sizes = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"};
  if (std::getenv("TORCHELASTIC_RUN_ID"))
    sizes.push_back("WORLD_SIZE");
  sizes.push_back("SLURM_STEP_NUM_TASKS");
  for (const char *variable : sizes)
    if (const char *text = std::getenv(variable)) {
      Launcher launcher = {fromText<int>(text), std::string(variable) + "=" + text};
      return launcher.ranks == 1 ? std::nullopt : std::optional(launcher);
    }
  if (const char *rank = std::getenv("PMIX_RANK"))
    return Launcher{std::nullopt, std::string("PMIX_RANK=") + rank};
  return std::nullopt;
}

} // namespace dropforge::runtime
