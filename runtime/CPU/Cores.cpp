#include "runtime/CPU/Cores.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <thread>

#include <sched.h>

namespace dropforge::runtime {

/// The quota of the cgroup in `folder`, in whole cores. Version 2 has one file for the quota and
/// its period, and version 1 has two. They say "max" and -1 for no quota.
static int64_t readQuota(const std::string &folder) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT64_MAX;
}

/// The smallest quota of a cgroup and its ancestors, each of which limits it. The walk ends at the
/// mount's root, which is where a container sees its own cgroup.
static int64_t findLeastQuota(const std::string &mountPoint, std::string cgroup) {
  int64_t least = readQuota(mountPoint + cgroup);
  for (size_t slash = 0; (slash = cgroup.rfind('/')) != std::string::npos;)
    least = std::min(least, readQuota(mountPoint + cgroup.erase(slash)));
  return least;
}

int countUsableCores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                      ? CPU_COUNT(&allowed)
                      : std::thread::hardware_concurrency();
  // A line is "number:controllers:cgroup", with no controllers for version 2.
  std::ifstream lines("/proc/self/cgroup");
  for (std::string number, controllers, cgroup; std::getline(lines, number, ':') &&
                                                std::getline(lines, controllers, ':') &&
                                                std::getline(lines, cgroup);) {
    if (controllers.empty())
      cores = std::min(cores, findLeastQuota("/sys/fs/cgroup", cgroup));
    else if (("," + controllers + ",").find(",cpu,") != std::string::npos)
      cores = std::min(cores, findLeastQuota("/sys/fs/cgroup/cpu", cgroup));
  }
  return int(std::max<int64_t>(cores, 1));
}

} // namespace dropforge::runtime
