#include "runtime/Loader/TrainingRecipe.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <span>

namespace dropforge::runtime {

static Optimizer parseOptimizer(std::string_view name) {
  if (name == "sgd")
    return Optimizer::Sgd;
  if (name == "adam")
    return Optimizer::Adam;
  if (name == "adamw")
    return Optimizer::AdamW;
  fail(DF_INVALID_MODULE, "the module has an unknown optimizer, ", quote(name));
}

static bool hasSetting(const DfTrainingInfo &training, std::string_view name) {
  return std::ranges::count(std::span(training.settings, training.setting_count), name) > 0;
}

TrainingRecipe::TrainingRecipe(const DfDescriptor &descriptor)
    : optimizer(parseOptimizer(descriptor.training->optimizer)),
      reduction(parseBatchReduction(descriptor.training->reduction)),
      hasBuiltInLoss(descriptor.training->loss != std::string_view("output")),
      isClassifier(descriptor.training->loss == std::string_view("cross-entropy")),
      checksGradients(descriptor.abi_minor >= 1),
      scalesLoss(hasSetting(*descriptor.training, "inverse_loss_scale")) {}

} // namespace dropforge::runtime
