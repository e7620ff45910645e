// How many cores the process may use.

#ifndef DROPFORGE_RUNTIME_CPU_CORES_H
#define DROPFORGE_RUNTIME_CPU_CORES_H

namespace dropforge::runtime {

/// The least of the affinity mask's size and the CPU quotas of the process's cgroups.
int countUsableCores();

} // namespace dropforge::runtime

#endif
