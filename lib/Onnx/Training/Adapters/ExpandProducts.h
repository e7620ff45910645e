// Rewrites the products that compute on integers, or hide inside a larger op, as a float MatMul,
// Gemm or Conv between other nodes.
//
// An adapter needs a float result to add to, and a gradient cannot pass through integers. The
// result is the QDQ form, in which activations are rounded as before, and training passes their
// gradients straight through. The weights stay quantised.

#ifndef DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_EXPANDPRODUCTS_H
#define DROPFORGE_LIB_ONNX_TRAINING_ADAPTERS_EXPANDPRODUCTS_H

#include "lib/Onnx/Training/Adapters/GraphEditor.h"

namespace dropforge {

/// The input `position` of `node`, or an empty name if it has none.
std::string getInputOrEmpty(const onnx::NodeProto &node, int position);

/// The QuantizeLinear or DynamicQuantizeLinear that writes `codes`, or null.
onnx::NodeProto *findQuantizer(const GraphIndex &index, StringRef codes);

/// How a file turns the sums of a MatMulInteger or a ConvInteger into floats: with a Cast, and then
/// one or two Muls by the operands' scales.
struct Rescaling {
  static std::optional<Rescaling> match(const GraphIndex &index, const onnx::NodeProto &product);

  onnx::NodeProto *quantizer, *result;
  /// The scale of the quantiser, and what else the sums are multiplied by, which may be nothing.
  std::string inputScale, otherScale;
  /// Whether `otherScale` is the product of both scales, and the only factor.
  bool isCombined;
  int type; ///< ONNX's number for the floats' type.
};

/// Whether `expandProduct` takes the node.
bool canExpand(const onnx::NodeProto &node);
/// Expands one product, and returns the float one.
onnx::NodeProto &expandProduct(GraphEditor &editor, onnx::GraphProto &graph, onnx::NodeProto &node);
/// Expands each product on integers that a gradient could not pass otherwise.
void expandIntegerProducts(GraphEditor &editor);

} // namespace dropforge

#endif
