// Whether this runtime and this CPU can run a module, by what its note says.

#ifndef DROPFORGE_RUNTIME_LOADER_COMPATIBILITY_H
#define DROPFORGE_RUNTIME_LOADER_COMPATIBILITY_H

#include "dropforge/abi.h"

#include <string>

namespace dropforge::runtime {

void checkFormat(const DfNote &note);
void checkCpu(const DfNote &note);
/// Separated by spaces.
std::string listCpuFeatures(const DfNote &note);

} // namespace dropforge::runtime

#endif
