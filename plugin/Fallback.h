// Runs a partition in ONNX Runtime after all, for the few valid runs that no module serves, such as
// those that need more combinations of ranks than one holds. A plugin cannot hand a node back once
// the session is open, so this opens a session of its own.

#ifndef DROPFORGE_PLUGIN_FALLBACK_H
#define DROPFORGE_PLUGIN_FALLBACK_H

#include "plugin/Ort.h"
#include "plugin/PartitionModel.h"

#include <mutex>
#include <span>

namespace dropforge::plugin {

/// Threads may share it. It costs nothing until its first run.
class Fallback {
public:
  Fallback(const PartitionModel &model, const KeptWeights &weights)
      : model(model), weights(weights) {}

  /// The values are in the order of the model's inputs and outputs.
  std::vector<Ort::Value> run(std::span<const OrtValue *const> inputs);

private:
  void open();

  const PartitionModel &model;
  const KeptWeights &weights;
  std::mutex opening;
  Mapping mapping;
  Ort::Env environment{nullptr};
  Ort::Session session{nullptr};
};

} // namespace dropforge::plugin

#endif
