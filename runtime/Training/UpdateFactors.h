// Turns hyperparameters into the scalar factors that a module's `update` reads for each parameter.
// passes/Training/AddOptimizer.cpp has the formulas that use them.

#ifndef DROPFORGE_RUNTIME_TRAINING_UPDATEFACTORS_H
#define DROPFORGE_RUNTIME_TRAINING_UPDATEFACTORS_H

#include "runtime/Training/ParameterGroups.h"

#include <array>
#include <functional>

namespace dropforge::runtime {

/// Where one parameter's factors lie among a module's settings.
class FactorSlots {
public:
  /// The factors of any optimizer, in the order of their names in UpdateFactors.cpp.
  using Factors = std::array<double, 12>;

  /// `findSetting` gives a setting's address, or null if the module lacks it.
  FactorSlots(const DfTensor &parameter,
              const std::function<double *(std::string_view)> &findSetting);

  void store(const Factors &factors) const;

private:
  std::array<double *, Factors().size()> slots = {};
  bool isFloat32;
};

/// What one update of a parameter depends on, beside the hyperparameters.
struct UpdateStep {
  uint64_t number; ///< Counts from 1.
  bool hasGradient;
  double gradientScale; ///< From clipping.
};

/// The factors for one `step` of the parameters in one `group`.
FactorSlots::Factors computeFactors(Optimizer optimizer, const ParameterGroups &groups,
                                    size_t group, const Hyperparameters &defaults,
                                    const UpdateStep &step);

} // namespace dropforge::runtime

#endif
