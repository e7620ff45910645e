// A session: an instance of a module, the entry point that computes its model, and a random key.

#ifndef DROPFORGE_RUNTIME_EXECUTION_SESSION_H
#define DROPFORGE_RUNTIME_EXECUTION_SESSION_H

#include "runtime/Execution/EntryPoint.h"

namespace dropforge::runtime {

class VariableStore;

/// Points `instance` at the variables of a checkpoint, which live as long as the result. Exists
/// only if `DROPFORGE_TRAINING`.
std::shared_ptr<VariableStore> loadTrainedWeights(ModuleInstance &instance,
                                                  const std::string &path);

class Session {
public:
  Session(std::shared_ptr<const Module> module, const DeviceOptions &options);

  /// Makes a module that trains use a checkpoint's weights in place of its initial ones.
  void loadCheckpoint(const std::string &path);

  void setSeed(uint64_t seed, uint32_t stream);
  uint64_t getSeed() const { return key.seed; }

  /// Only a run that succeeds advances the key, so a failed one can be repeated with the same
  /// masks.
  void run(Tensors inputs, const OutputPlaces &places);

  ModuleInstance instance;
  EntryPoint main;

private:
  /// Takes a seed from the operating system.
  void drawSeed();

  std::shared_ptr<VariableStore> trainedWeights;
  DfKey key = {};
  /// The process that drew the seed, unless the caller chose it. A forked child draws a new seed,
  /// so that it does not repeat its parent's masks.
  std::optional<int> seedingPid;
};

} // namespace dropforge::runtime

#endif
