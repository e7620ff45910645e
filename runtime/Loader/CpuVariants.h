// What the loader does for a module with code for several CPUs: it chooses one, and repacks the
// weights that this one reads in a layout of its own.

#ifndef DROPFORGE_RUNTIME_LOADER_CPUVARIANTS_H
#define DROPFORGE_RUNTIME_LOADER_CPUVARIANTS_H

#include "dropforge/abi.h"
#include "runtime/Memory.h"

#include <span>

namespace dropforge::runtime {

/// The environment variable that names the variant to use.
constexpr const char *cpuVariable = "DROPFORGE_CPU";

/// The variant that `cpuVariable` names. Otherwise, of those that this CPU can run, the one with
/// the most instruction sets, and of those the one that is tuned for the most similar CPU. Fails if
/// there is none.
const DfCpuVariant &chooseCpuVariant(std::span<const DfCpuVariant *const> variants);

/// Runs the descriptor's repacks, and returns their results. If the weights are a mapped file, the
/// pages that the repacks have read are given back.
Block repackWeights(const DfDescriptor &descriptor, bool isMappedFile);

/// The address of an `offset` in the weights, which may have the bit `DF_REPACKED`.
inline const char *locateWeights(const DfDescriptor &descriptor, const Block &repacked,
                                 int64_t offset) {
  const void *base = offset & DF_REPACKED ? repacked.getData() : descriptor.weights;
  return static_cast<const char *>(base) + (offset & ~DF_REPACKED);
}

} // namespace dropforge::runtime

#endif
