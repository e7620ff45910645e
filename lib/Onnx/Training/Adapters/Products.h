// Finds the nodes that multiply by a constant matrix, or convolve with a constant filter.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_PRODUCTS_H
#define DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_PRODUCTS_H

#include "lib/Onnx/Training/Adapters/GraphEditor.h"

namespace dropforge {

struct Product {
  onnx::GraphProto *graph;
  onnx::NodeProto *node;
  int weightInput;
  /// The constant that the weight comes from, and the nodes that lead from there to `node`.
  std::string weight = {};
  SmallVector<const onnx::NodeProto *> path = {};

  /// The weight's shape in PyTorch's layout: [outputs, inputs], and then a filter's taps.
  SmallVector<int64_t> shape = {};
  /// Whether the constant is [inputs, outputs] instead.
  bool isTransposed = false;
  bool isQuantized = false;
  /// What the node multiplies the product by, as Gemm's `alpha` does.
  double gain = 1;

  /// The float tensor that the weight multiplies, and the node whose first output is the float
  /// result. They are empty if the product must be expanded to have them.
  std::string input = {};
  onnx::NodeProto *result = nullptr;
  int type = onnx::TensorProto::FLOAT; ///< ONNX's number for their type.

  /// Why it cannot have an adapter, as a clause that completes "it has none, since ...", or empty.
  StringRef obstacle = {};

  bool isConv() const { return shape.size() > 2; }
  /// Whether the weight is the left operand, so that the inputs run along the other one's rows.
  bool isOnLeft() const { return weightInput == 0; }
};

/// Lists the products of all of the model's graphs, in the file's order.
std::vector<Product> findProducts(LoadedModel &model);

} // namespace dropforge

#endif
