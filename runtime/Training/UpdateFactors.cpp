#include "runtime/Training/UpdateFactors.h"

#include <cmath>
#include <cstring>

namespace dropforge::runtime {
namespace {

enum Factor : uint8_t {
  StepSize,
  Decay,
  FirstKeep,
  FirstGain,
  SecondKeep,
  SecondGain,
  Correction,
  Eps,
  OfGradient,
  OfVelocity,
  HasGradient,
  GradientScale
};
constexpr std::array factorNames = {"step_size",   "decay",       "first_keep",   "first_gain",
                                    "second_keep", "second_gain", "correction",   "eps",
                                    "of_gradient", "of_velocity", "has_gradient", "gradient_scale"};
static_assert(factorNames.size() == FactorSlots::Factors().size());

/// Adam's bias correction, `1 - beta^step`. It multiplies rather than calls `pow`, whose last bit
/// may differ between the ranks' machines.
double findBias(double beta, uint64_t step) {
  double power = 1;
  for (; step > 0; step /= 2, beta *= beta)
    if (step % 2 == 1)
      power *= beta;
  return 1 - power;
}

} // namespace

FactorSlots::FactorSlots(const DfTensor &parameter,
                         const std::function<double *(std::string_view)> &findSetting)
    : isFloat32(parameter.type == DF_FLOAT32) {
  for (size_t index = 0; index < slots.size(); ++index)
    slots[index] = findSetting(std::string(factorNames[index]) + "." + parameter.name);
}

void FactorSlots::store(const Factors &factors) const {
  for (size_t index = 0; index < slots.size(); ++index) {
    auto narrow = float(factors[index]);
    if (slots[index] && isFloat32)
      std::memcpy(slots[index], &narrow, sizeof narrow);
    else if (slots[index])
      *slots[index] = factors[index];
  }
}

FactorSlots::Factors computeFactors(Optimizer optimizer, const ParameterGroups &groups,
                                    size_t group, const Hyperparameters &defaults,
                                    const UpdateStep &step) {
  auto get = [&](std::string_view name) { return groups.get(group, name, defaults); };
  double learningRate = get("lr"), decay = get("weight_decay");
  FactorSlots::Factors factors = {};
  factors[HasGradient] = step.hasGradient;
  factors[GradientScale] = step.gradientScale;
  factors[Decay] = optimizer == Optimizer::AdamW ? 1 - learningRate * decay : decay;
  if (optimizer == Optimizer::Sgd) {
    // As in PyTorch, a parameter whose momentum is 0 neither reads nor changes its velocity.
    double momentum = get("momentum");
    bool hasMomentum = momentum != 0, readsGradient = !hasMomentum || get("nesterov") != 0;
    factors[StepSize] = learningRate;
    factors[FirstKeep] = hasMomentum ? momentum : 1;
    factors[FirstGain] = hasMomentum;
    factors[OfGradient] = readsGradient;
    factors[OfVelocity] = readsGradient ? momentum : 1;
    return factors;
  }
  double beta1 = get("beta1"), beta2 = get("beta2");
  factors[StepSize] = learningRate / findBias(beta1, step.number);
  factors[FirstKeep] = beta1;
  factors[FirstGain] = 1 - beta1;
  factors[SecondKeep] = beta2;
  factors[SecondGain] = 1 - beta2;
  factors[Correction] = 1 / std::sqrt(findBias(beta2, step.number));
  factors[Eps] = get("eps");
  return factors;
}

} // namespace dropforge::runtime
