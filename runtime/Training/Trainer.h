// A trainer: the state of a training run, and the order in which it runs a module's entry points.
//
// A step is `backward` and then `update`. The backward pass writes only buffers that the trainer
// does not rely on yet, and the trainer keeps them only if the pass succeeds. So a batch that fails
// a check, or whose loss or gradients are not finite, leaves no trace.

#ifndef DROPFORGE_RUNTIME_TRAINING_TRAINER_H
#define DROPFORGE_RUNTIME_TRAINING_TRAINER_H

#include "runtime/Execution/Session.h"
#include "runtime/Training/DataParallel.h"
#include "runtime/Training/LossScaler.h"
#include "runtime/Training/UpdateFactors.h"
#include "runtime/Training/VariableStore.h"

#include <map>

namespace dropforge::runtime {

/// runtime.h documents the operations, as `df_trainer_step` and its siblings.
class Trainer {
public:
  /// From now on `session` evaluates the trainer's current weights.
  explicit Trainer(Session &session);
  Trainer(const Trainer &) = delete;

  /// Collective. Makes a new trainer one of several ranks. All operations that change its state are
  /// collective from then on.
  void join(std::shared_ptr<Communicator> communicator);
  /// Null for a trainer on its own.
  const DataParallel *getDataParallel() const { return dataParallel ? &*dataParallel : nullptr; }

  /// Each rank draws from the stream `streamOfRank0` plus its rank.
  void setSeed(uint64_t seed, uint32_t streamOfRank0);

  /// Checks the `requests`, and gives what may be assigned to `groups`.
  ParameterGroups makeGroups(std::span<const GroupRequest> requests) const;

  double step(Tensors batch);
  double backward(Tensors batch, double scale);
  void apply();
  DfMetrics measure(Tensors batch);
  /// The number of terms in the batch's loss, which is its weight as a part of a larger batch.
  double countTerms(Tensors batch);

  /// Copies a variable's value or gradient to `data`, in ONNX's layout.
  void read(DfRole role, const char *name, void *data, size_t size) const;
  /// Sets the values of the named variables: all of them, or none if one does not fit.
  void write(std::span<const DfTensor> values);

  /// The buffers that the optimizer keeps for each parameter, with PyTorch's names for them.
  std::span<const std::pair<DfRole, std::string_view>> getMoments() const;

  /// A parameter that only a branch or a loop reads. An update leaves it alone unless one of those
  /// has run, so it counts its own steps.
  struct ConditionalParameter {
    std::string name;
    std::string stepSetting; ///< The setting through which `update` gets its step.
    uint64_t stepCount = 0;
    bool hasGradient = false;
  };

  const Module &module;
  const TrainingRecipe &recipe;
  Device &device;
  uint32_t firstStream = 0; ///< The random stream of rank 0.
  DfTraffic traffic = {};
  uint64_t measuredLabels = 0; ///< How many labels the last `measure` has scored.

  // A checkpoint saves and restores the members from here to `notes`.
  VariableStore variables;
  Hyperparameters hyperparameters;
  LossScaler lossScaler{hyperparameters, recipe.scalesLoss};
  ParameterGroups groups;
  DfKey key = {};            ///< Its step counts the backward passes.
  uint64_t stepCount = 0;    ///< Counts the updates.
  bool hasGradients = false; ///< Whether DF_GRADIENT holds gradients that are yet to be applied.
  std::vector<ConditionalParameter> conditionalParameters;
  std::map<std::string, std::string, std::less<>> notes;

private:
  friend class DataParallel;

  /// Runs a backward pass on all ranks, adds its gradients to DF_GRADIENT, and returns the loss.
  double computeGradients(Tensors batch, double scale);
  /// Where a pass writes its gradients. The first after an update needs no accumulation, and can
  /// write to DF_GRADIENT, which holds nothing then.
  DfRole getGradientTarget() const { return hasGradients ? DF_PENDING : DF_GRADIENT; }
  /// Runs the `backward` entry point on this rank, and returns its loss.
  double runBackwardPass(Tensors batch, double scale);
  void setGradientLimits();
  /// Throws DF_NOT_FINITE, with advice on what may have led to `cause`.
  [[noreturn]] void refuseStep(std::string_view cause) const;
  /// For each conditional parameter, a number that is 0 unless it took part in the last pass.
  std::span<double> getParticipation() { return std::span(passResults).subspan(1); }
  /// Keeps the pass's running statistics, and moves on to the next dropout masks.
  void commitPass();
  /// Whether a rank's part of a batch has no examples.
  bool isEmptyShard(Tensors batch) const;
  Measurement measureLocally(Tensors batch);
  /// Fails unless each value names a variable, and has its type and shape.
  void checkValues(std::span<const DfTensor> values) const;
  /// Whether an update needs the gradients' norm.
  bool needsNorm() const;
  double computeClippingScale();
  /// Whether the next update reads or writes the optimizer's moments.
  bool needsMoments() const;
  /// Sets all that the next update reads, except for the clipping's scale.
  void setUpdateSettings(double gradientScale);
  /// Null if the module has no such setting.
  double *findSetting(std::string_view setting) const;
  /// Does nothing if the module has no such setting. Takes effect at `uploadSettings`.
  void setSetting(std::string_view setting, double value);
  void uploadSettings() {
    device.copyIn(settingsOnDevice.getData(), settings.data(), settingsOnDevice.getSize());
  }

  Session &session;
  const DfTrainingInfo &info;
  bool isSgd;
  std::vector<double> settings;
  std::map<std::string_view, double *> settingsByName;
  /// A parameter whose update has factors of its own. Older modules have no such parameters.
  struct UpdatedParameter {
    size_t variable;
    FactorSlots slots;
    std::optional<size_t> conditional; ///< Its index in `conditionalParameters`.
  };
  std::vector<UpdatedParameter> updatedParameters;
  Block settingsOnDevice;
  EntryPoint backwardPass, termCounter, measurement, accumulation, norm, update;
  std::optional<EntryPoint> updateWithoutMomentum;
  std::vector<Tensor> termCounterInputs; ///< A member, so that a step allocates nothing.
  /// The loss, and then whether each conditional parameter took part.
  std::vector<double> passResults;
  /// Has a value during a step whose backward pass also computes the gradients' norm.
  std::optional<double> normOfPass;
  uint64_t accumulatedPasses = 0; ///< How many passes DF_GRADIENT is the sum of.
  std::optional<DataParallel> dataParallel;
};

} // namespace dropforge::runtime

#endif
