// Checks that this runtime and this CPU can run a module.

#ifndef DROPFORGE_RUNTIME_LOADER_COMPATIBILITY_H
#define DROPFORGE_RUNTIME_LOADER_COMPATIBILITY_H

#include "dropforge/abi.h"

#include <string>

namespace dropforge::runtime {

/// Fails if the module's format is newer than this runtime.
void checkFormat(const DfNote &note);
/// Fails if the module's code needs a feature that this CPU lacks.
void checkCpu(const DfNote &note);
/// Fails if the module calls a library routine that this runtime does not have.
void checkRoutines(const DfDescriptor &descriptor);

/// The names of the CPU features that `bits` has, as in `DfNote`, separated by spaces.
std::string listCpuFeatures(uint64_t bits);
/// The same, but only those that this CPU lacks.
std::string listMissingFeatures(uint64_t bits);

} // namespace dropforge::runtime

#endif
