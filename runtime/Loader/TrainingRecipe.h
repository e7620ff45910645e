// How a module trains. Its descriptor says that in strings, which are decoded once, here.

#ifndef DROPFORGE_RUNTIME_LOADER_TRAININGRECIPE_H
#define DROPFORGE_RUNTIME_LOADER_TRAININGRECIPE_H

#include "dropforge/abi.h"
#include "lib/Support/LossWeighting.h"

namespace dropforge::runtime {

enum class Optimizer : uint8_t { Sgd, Adam, AdamW };

struct TrainingRecipe {
  /// Fails if the descriptor names an optimizer that this runtime does not know.
  explicit TrainingRecipe(const DfDescriptor &descriptor);

  Optimizer optimizer;
  BatchReduction reduction;
  bool hasBuiltInLoss; ///< If not, the loss is one of the model's own outputs.
  bool isClassifier;   ///< Whether the loss is cross-entropy.
  /// Whether the backward pass checks that its results are finite, which it does since format 1.1.
  bool checksGradients;
  bool scalesLoss; ///< Whether gradients pass through float16, and so need loss scaling.
};

} // namespace dropforge::runtime

#endif
