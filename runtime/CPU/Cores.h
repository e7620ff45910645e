// How many cores the process may use.

#ifndef DROPFORGE_RUNTIME_CPU_CORES_H
#define DROPFORGE_RUNTIME_CPU_CORES_H

namespace dropforge::runtime {

/// The minimum of the number of cores in the affinity mask, and the CPU quota of each cgroup that
/// the process is in.
int countUsableCores();

} // namespace dropforge::runtime

#endif
