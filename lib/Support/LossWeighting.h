// How the losses of a batch's parts combine to the loss of the whole batch. The parts may be the
// micro-batches of gradient accumulation, or the shares of data-parallel ranks.

#ifndef DROPFORGE_LIB_SUPPORT_LOSSWEIGHTING_H
#define DROPFORGE_LIB_SUPPORT_LOSSWEIGHTING_H

#include <cstdint>
#include <string>
#include <string_view>

namespace dropforge {

/// Whether a whole batch with that count has no mean, since its labels are ignored or weightless.
/// With label smoothing, a module counts a weightless label as 2^-600 and not as 0.
constexpr bool isWeightless(double batchTerms) { return batchTerms < 0x1p-500; }

/// What a module's loss is over the examples of a batch.
enum class BatchReduction : uint8_t { Mean, Sum, Unknown };

/// Reads the name that a module stores, which is the `loss_reduction` of `DfModuleInfo`.
constexpr BatchReduction parseBatchReduction(std::string_view name) {
  return name == "mean"  ? BatchReduction::Mean
         : name == "sum" ? BatchReduction::Sum
                         : BatchReduction::Unknown;
}

/// The factor for a part's loss, such that the parts' losses and gradients add up to those of the
/// whole batch. A part of a mean counts by its share of the loss terms.
constexpr double getPartWeight(BatchReduction reduction, double partTerms, double batchTerms) {
  return reduction == BatchReduction::Sum ? 1 : partTerms / batchTerms;
}

/// Says why `splitting` a batch is refused for an unknown reduction. The caller ends the sentence
/// with its spelling of the option `loss_reduction`.
inline std::string explainUnknownReduction(std::string_view splitting) {
  return "the model's own loss is not provably a mean or a sum over the examples, so " +
         std::string(splitting) +
         " might not give the whole batch's gradient; if it is one, say which by compiling with ";
}

} // namespace dropforge

#endif
