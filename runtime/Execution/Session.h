// A session: the lanes in which a model runs, the queue of its callers, and a random key.

#ifndef DROPFORGE_RUNTIME_EXECUTION_SESSION_H
#define DROPFORGE_RUNTIME_EXECUTION_SESSION_H

#include "runtime/CPU/Cores.h"
#include "runtime/Execution/Lane.h"
#include "runtime/Execution/RunQueue.h"
#include "runtime/PerProcess.h"

#include <deque>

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

  void borrowThreads(DfParallel parallel, int threads);

  void setSeed(uint64_t seed, uint32_t stream);
  uint64_t getSeed() const { return key.seed; }

  /// Claims `firstLane`, and fails if another caller has it.
  Lane::Claim claimFirstLane();
  /// Only a run that succeeds advances the key, so a failed one can be repeated with the same
  /// masks.
  void run(Lane &lane, Tensors inputs, const OutputPlaces &places);
  /// Runs a request in any free lane, which `takeOutputs` then gets. Calls may overlap.
  void serve(const DfRequest &request, const std::function<void(Lane &)> &takeOutputs);

  /// The lane of a lone caller. It also holds the state, the profile and a trainer's variables.
  Lane firstLane;

private:
  /// What concurrent callers share. A forked child starts with no callers and no further lanes.
  struct Callers {
    size_t cores = countUsableCores();
    RunQueue queue;
    std::mutex mutex; ///< Guards `lanes`, and the session's `key`.
    std::deque<Lane> lanes;
  };

  Lane::Claim claimAnyLane();
  /// Takes a seed from the operating system.
  void drawSeed();
  /// Returns the key for a run, and advances it.
  DfKey takeKey();
  /// Undoes `takeKey`, unless a later run has taken a key meanwhile.
  void returnKey(const DfKey &taken);

  std::shared_ptr<const Module> module;
  std::shared_ptr<VariableStore> trainedWeights;
  PerProcess<Callers> callers;
  DfKey key = {};
  /// The `getForkDepth` of the process that drew the seed, unless the caller chose it. A forked
  /// child draws a new seed, so that it does not repeat its parent's masks.
  std::optional<unsigned> seedingProcess;
};

} // namespace dropforge::runtime

#endif
