#include "runtime/Loader/TrainingRecipe.h"

#include "runtime/Failure.h"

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

TrainingRecipe::TrainingRecipe(const DfDescriptor &descriptor)
    : optimizer(parseOptimizer(descriptor.training->optimizer)),
      reduction(parseBatchReduction(descriptor.training->reduction)),
      hasBuiltInLoss(descriptor.training->loss != std::string_view("output")),
      isClassifier(descriptor.training->loss == std::string_view("cross-entropy")),
      checksGradients(descriptor.abi_minor >= 1) {}

} // namespace dropforge::runtime
