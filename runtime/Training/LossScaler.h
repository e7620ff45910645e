// Dynamic loss scaling, which keeps small gradients from vanishing in float16.
//
// The backward pass multiplies the loss by the scale, and divides each parameter's gradient by it
// again, in float32. So accumulation, allreduce, clipping and checkpoints see only true gradients.
// A pass that overflows has changed nothing, and is repeated with half the scale. No batch is lost,
// as it is with PyTorch's GradScaler, whose other rules these are.

#ifndef DROPFORGE_RUNTIME_TRAINING_LOSSSCALER_H
#define DROPFORGE_RUNTIME_TRAINING_LOSSSCALER_H

#include "runtime/Training/Hyperparameters.h"

#include <functional>

namespace dropforge::runtime {

/// Adapts the hyperparameter "loss_scale". For a module that lacks it, the scale is always 1.
class LossScaler {
public:
  LossScaler(Hyperparameters &hyperparameters, bool isEnabled)
      : isEnabled(isEnabled), hyperparameters(hyperparameters) {}

  double getScale() const;
  /// Runs `pass` until its gradients are finite, and returns its result. If that takes repeats, the
  /// scale ends at half of what it was. If the pass fails for another reason, or with any scale,
  /// the scale stays as it was.
  double runUntilFinite(const std::function<double()> &pass);
  /// Doubles the scale after each "loss_scale_interval" updates in a row without an overflow.
  void countUpdate();

  const bool isEnabled;
  uint64_t updatesSinceChange = 0;

private:
  Hyperparameters &hyperparameters;
};

} // namespace dropforge::runtime

#endif
