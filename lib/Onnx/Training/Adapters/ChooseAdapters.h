// Decides which layers get a low-rank adapter, and the values that those start from.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_CHOOSEADAPTERS_H
#define DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_CHOOSEADAPTERS_H

#include "lib/Onnx/Training/Adapters/Layers.h"

namespace dropforge {

struct Adapter {
  Layer layer;
  /// [rank, inputs] and [outputs, rank]. For a convolution, `a` has its taps too, and `b` as many
  /// axes of size 1.
  HostTensor a, b;
  double alpha;

  int64_t getRank() const { return a.getShape()[0]; }
  double getScale() const { return alpha / double(getRank()); }
  /// Whether adding to the weight can stand in for the adapter's own nodes.
  bool canMerge() const { return !layer.front().isQuantized && layer.front().gain != 0; }
  /// The multiple of B A that merging adds to the weight.
  double getMergeScale() const { return getScale() / layer.front().gain; }
};

/// Returns the adapters that the option `weights` has. If the model `trains`, the layers that the
/// option `lora` matches get new ones too. Warnings go to `location`.
std::vector<Adapter> chooseAdapters(Location location, const Signature &signature,
                                    ArrayRef<Layer> layers, const ImportOptions &options,
                                    bool trains);

} // namespace dropforge

#endif
