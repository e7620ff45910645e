// A compiled partition, as the kernel of the node that replaces it.

#ifndef DROPFORGE_PLUGIN_KERNEL_H
#define DROPFORGE_PLUGIN_KERNEL_H

#include "plugin/Fallback.h"
#include "plugin/Specialisations.h"

#include <atomic>

namespace dropforge::plugin {

/// Any number of threads may run it at once. It reads and writes ONNX Runtime's tensors in place.
class Kernel : public OrtNodeComputeInfo {
public:
  /// `module` was compiled for `signature`. `number` counts the session's kernels.
  Kernel(PartitionModel model, std::shared_ptr<const KeptWeights> weights, Signature signature,
         const LoadedModule &module, const SessionContext &context, uint32_t number);

  /// Finds the model's inputs and outputs among those of the node, whose order ONNX Runtime chose.
  void connect(Ort::ConstNode node);

private:
  struct Run;

  void compute(OrtKernelContext *context);
  void computeWithFallback(Ort::KernelContext context, const std::string &refusal);

  PartitionModel model;
  std::shared_ptr<const KeptWeights> weights;
  Specialisations specialisations;
  Fallback fallback;
  Log log;
  std::atomic<bool> hasFallenBack = false;
  /// For each of the model's inputs and outputs, its position in the node's.
  std::vector<size_t> inputPositions, outputPositions;
};

} // namespace dropforge::plugin

#endif
