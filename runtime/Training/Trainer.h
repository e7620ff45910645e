// Training a module.

#ifndef DROPFORGE_RUNTIME_TRAINING_TRAINER_H
#define DROPFORGE_RUNTIME_TRAINING_TRAINER_H

#include "runtime/Session.h"
#include "runtime/Training/Hyperparameters.h"
#include "runtime/Training/State.h"

#include <map>

namespace dropforge::runtime {

/// A backward pass writes only to fresh buffers. So a batch that fails a check, or whose loss is
/// not finite, leaves no trace.
class Trainer {
public:
  /// From now on `session` evaluates the trainer's current weights.
  explicit Trainer(Session &session);

  void setSeed(uint64_t seed, uint32_t stream);

  double step(std::span<const DfTensor> batch);
  double backward(std::span<const DfTensor> batch, double scale);
  void apply();
  DfMetrics measure(std::span<const DfTensor> batch);

  void read(DfRole role, const char *name, void *data, size_t size) const;
  void write(std::span<const DfTensor> values);

  /// What the optimizer keeps for each parameter, with PyTorch's names.
  std::span<const std::pair<DfRole, std::string_view>> getMoments() const;

  const Module &module;
  Device &device;
  // A checkpoint is these.
  State state;
  Hyperparameters hyperparameters;
  DfKey key = {};
  uint64_t stepCount = 0;
  bool hasGradients = false;
  std::map<std::string, std::string, std::less<>> notes;

private:
  double findGradients(std::span<const DfTensor> batch, double scale);
  void finishPass();
  double findClipping();
  void provide(std::string_view setting, double value);
  void sendSettings() {
    device.copyIn(settingsOnDevice.getData(), settings.data(), settingsOnDevice.getSize());
  }

  Session &session;
  const DfTrainingInfo &info;
  bool isSgd;
  std::vector<double> settings;
  Block settingsOnDevice;
  Caller backwardPass, measurement, accumulation, norm, update;
  std::optional<Caller> updateWithoutMomentum;
};

} // namespace dropforge::runtime

#endif
