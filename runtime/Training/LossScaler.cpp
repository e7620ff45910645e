#include "runtime/Training/LossScaler.h"

#include "runtime/Failure.h"

namespace dropforge::runtime {

/// Whether a check of a gradient has failed. The loss and the running statistics, which have checks
/// too, do not depend on the scale. All ranks get the same failure, and so decide alike.
static bool isOverflow(const Failure &failure) {
  return failure.status == DF_NOT_FINITE &&
         std::string_view(failure.what()).find("the gradient of ") != std::string_view::npos;
}

double LossScaler::getScale() const { return isEnabled ? hyperparameters.get("loss_scale") : 1; }

double LossScaler::runUntilFinite(const std::function<double()> &pass) {
  if (!isEnabled)
    return pass();
  for (double first = getScale();;) {
    try {
      double loss = pass();
      // One outlier among the batches must not leave the others with a tiny scale.
      if (getScale() != first) {
        hyperparameters.set("loss_scale", first / 2);
        updatesSinceChange = 0;
      }
      return loss;
    } catch (const Failure &failure) {
      bool repeats = isOverflow(failure) && getScale() / 2 >= smallestLossScale;
      hyperparameters.set("loss_scale", repeats ? getScale() / 2 : first);
      if (!repeats)
        throw;
    }
  }
}

void LossScaler::countUpdate() {
  if (!isEnabled || double(++updatesSinceChange) < hyperparameters.get("loss_scale_interval"))
    return;
  updatesSinceChange = 0;
  if (2 * getScale() <= largestLossScale)
    hyperparameters.set("loss_scale", 2 * getScale());
}

} // namespace dropforge::runtime
