// Training a module.

#ifndef DROPFORGE_RUNTIME_TRAINING_TRAINER_H
#define DROPFORGE_RUNTIME_TRAINING_TRAINER_H

#include "runtime/Execution/Session.h"
#include "runtime/Training/GradientAllReduce.h"
#include "runtime/Training/Hyperparameters.h"
#include "runtime/Training/State.h"

#include <map>

namespace dropforge::runtime {

/// A backward pass writes only to fresh buffers. So a batch that fails a check, or whose loss or
/// gradients are not finite, leaves no trace.
class Trainer {
public:
  /// From now on `session` evaluates the trainer's current weights.
  explicit Trainer(Session &session);
  /// Collective, for a new trainer. All that changes its state is collective from then on.
  void join(std::shared_ptr<Communicator> ranks);
  /// Null for a trainer on its own.
  Communicator *getCommunicator() const { return communicator.get(); }
  /// Claims for a meeting, which say that it is this trainer that does that.
  std::string sign(std::string_view activity) const;

  void setSeed(uint64_t seed, uint32_t firstStream);

  double step(std::span<const DfTensor> batch);
  double backward(std::span<const DfTensor> batch, double scale);
  void apply();
  DfMetrics measure(std::span<const DfTensor> batch);

  /// What a batch counts for as a part of a larger one.
  double weigh(std::span<const DfTensor> batch);

  void read(DfRole role, const char *name, void *data, size_t size) const;
  void write(std::span<const DfTensor> values);

  /// What the optimizer keeps for each parameter, with PyTorch's names.
  std::span<const std::pair<DfRole, std::string_view>> getMoments() const;

  /// A parameter that only a branch or a loop reads. An update leaves it alone unless one of those
  /// has run, so it counts its own steps.
  struct ConditionalParameter {
    std::string name, stepSetting;
    uint64_t stepCount = 0;
    bool hasGradient = false;
  };

  const Module &module;
  Device &device;
  uint32_t stream = 0; ///< That of rank 0.
  DfTraffic traffic = {};
  // A checkpoint is these.
  State state;
  Hyperparameters hyperparameters;
  DfKey key = {};
  uint64_t stepCount = 0;
  bool hasGradients = false;
  std::vector<ConditionalParameter> conditionalParameters;
  std::map<std::string, std::string, std::less<>> notes;

private:
  double findGradients(std::span<const DfTensor> batch, double scale);
  DfRole getGradientTarget() const { return hasGradients ? DF_PENDING : DF_GRADIENT; }
  double runPass(std::span<const DfTensor> batch, double scale);
  void provideGradientLimits();
  [[noreturn]] void refuseStep(std::string_view cause) const;
  /// Over all ranks.
  double weighWhole(std::span<const DfTensor> batch);
  std::span<double> getParticipation() { return std::span(passResults).subspan(1); }
  void finishPass();
  /// Whether a rank's part of a batch has no examples.
  bool isEmptyPart(std::span<const DfTensor> batch) const;
  DfMetrics measureOwn(std::span<const DfTensor> batch);
  void checkValues(std::span<const DfTensor> values) const;
  double findClipping();
  void provide(std::string_view setting, double value);
  void sendSettings() {
    device.copyIn(settingsOnDevice.getData(), settings.data(), settingsOnDevice.getSize());
  }

  // These are in Together.cpp.
  double runPassTogether(std::span<const DfTensor> batch, double scale);
  DfMetrics measureTogether(std::span<const DfTensor> batch);
  bool isSum() const { return info.reduction == std::string_view("sum"); }
  void agreeOnValues(std::span<const DfTensor> values) const;
  /// What ranks must agree on before they do that.
  std::string describe(const std::string &activity) const;

  Session &session;
  const DfTrainingInfo &info;
  bool isSgd;
  std::vector<double> settings;
  std::map<std::string_view, double *> settingsByName;
  Block settingsOnDevice;
  Caller backwardPass, weighing, measurement, accumulation, norm, update;
  std::optional<Caller> updateWithoutMomentum;
  std::vector<DfTensor> weighed;
  /// The loss, and then whether each conditional parameter took part.
  std::vector<double> passResults;
  uint64_t accumulatedPasses = 0;
  // These exist only among several ranks.
  std::shared_ptr<Communicator> communicator;
  int ordinal = 0;
  std::optional<Exchange> exchange;
};

} // namespace dropforge::runtime

#endif
