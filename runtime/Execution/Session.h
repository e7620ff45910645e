// Running a module's model.

#ifndef DROPFORGE_RUNTIME_EXECUTION_SESSION_H
#define DROPFORGE_RUNTIME_EXECUTION_SESSION_H

#include "runtime/Execution/EntryPoint.h"

namespace dropforge::runtime {

class State;

/// Points `executor` at the variables of a checkpoint, which live as long as the result. An
/// inference-only build lacks it.
std::shared_ptr<State> loadTrainedWeights(Executor &executor, const std::string &path);

class Session {
public:
  Session(std::shared_ptr<const Module> module, const Hardware &hardware);

  void loadCheckpoint(const std::string &path);

  void setSeed(uint64_t seed, uint32_t stream);
  uint64_t getSeed() const { return key.seed; }

  void run(std::span<const DfTensor> inputs);

  Executor executor;
  Caller main;

private:
  void drawSeed();

  std::shared_ptr<State> trainedWeights;
  DfKey key = {};
  /// The process that drew the seed, unless the caller chose it. A forked child draws its own.
  std::optional<int> seedOwner;
};

} // namespace dropforge::runtime

#endif
