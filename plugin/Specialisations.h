// The modules of one partition, each for one signature.
//
// The first is for the shapes that ONNX Runtime reports, and usually serves every run. But after a
// node that it cannot see through, a rank is only a guess, and a size may be a stale annotation. A
// run that proves either wrong gets a module of its own.

#ifndef DROPFORGE_PLUGIN_SPECIALISATIONS_H
#define DROPFORGE_PLUGIN_SPECIALISATIONS_H

#include "plugin/ModuleSource.h"

#include <deque>
#include <mutex>
#include <span>

namespace dropforge::plugin {

struct Specialisation {
  Signature signature;
  /// Null if nothing could be compiled, and then `refusal` says why.
  std::shared_ptr<DfSession> session;
  std::string refusal;
  bool assumesRanks = false;
};

/// Threads may share it. Its sessions borrow the threads of `currentRun`.
class Specialisations {
public:
  /// `partition` counts the session's partitions, to keep their random numbers apart.
  Specialisations(const PartitionModel &model, const KeptWeights &weights,
                  const SessionContext &context, uint32_t partition, Signature signature,
                  const LoadedModule &module);

  /// Finds the one that takes these inputs, or compiles it.
  const Specialisation &get(std::span<const DfTensorView> inputs);

private:
  Specialisation compile(const Signature &signature) const;
  Specialisation open(Signature signature, const LoadedModule &module, uint32_t number) const;

  const PartitionModel &model;
  const KeptWeights &weights;
  const SessionContext &context;
  uint32_t partition;
  Specialisation first;
  std::mutex mutex;
  std::deque<Specialisation> later;
};

} // namespace dropforge::plugin

#endif
