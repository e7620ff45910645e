// Converters for experimental ops that ONNX has withdrawn, and that files converted before 2019
// still contain. The ONNX library no longer has their schemas, so they are declared here.

#include "lib/Onnx/Ops/Activations.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

Outputs convertAffine(Node &node) {
  return node.graph.add(node.graph.mul(node.getFloatInput(0), node.getFloat("alpha")),
                        node.getFloat("beta"));
}

Outputs convertScale(Node &node) {
  return node.graph.mul(node.getFloatInput(0), node.getFloat("scale"));
}

template <UnaryKind Kind>
Outputs convertScaled(Node &node) {
  return buildScaled(node.graph, Kind, node.getFloatInput(0), node.getFloat("alpha"),
                     node.getFloat("beta"));
}

Outputs convertImageScaler(Node &node) {
  GraphBuilder &graph = node.graph;
  Value scaled = graph.mul(node.getFloatInput(0, 4), node.getFloat("scale"));
  if (!node.hasAttribute("bias"))
    return scaled;
  auto biases = llvm::map_to_vector(node.getFloats("bias"), [&](float bias) {
    return graph.filled(bias, {1, 1, 1}, getElementType(scaled));
  });
  if (biases.empty())
    refuse(DiagnosticCode::UnsupportedAttribute, "'bias' must have a value for each channel");
  return graph.add(scaled, node.broadcastTo(graph.concat(biases, 0), getShape(scaled)));
}

Outputs convertCrop(Node &node) {
  Value result = node.getInputOfRank(0, 4);
  SmallVector<int64_t> border = readIntList(node, "border", 4, 0); // Left, top, right and bottom.
  for (int64_t axis : {2, 3}) {
    Dim size = getShape(result)[axis], start = border[3 - axis];
    Dim kept = node.hasAttribute("scale") ? readIntList(node, "scale", 2, 0)[axis - 2]
                                          : size - start - border[5 - axis];
    node.facts.requireLessOrEqual(start + node.facts.requireSize(kept, "the border must fit"), size,
                                  "the crop must fit");
    result = node.graph.narrow(result, axis, start, kept);
  }
  return result;
}

} // namespace

void registerWithdrawnOps(OpRegistry &registry) {
  using Attribute = onnx::AttributeProto;
  auto declareOp = [](const char *name) { return declareDefaultDomainOp(name, "input"); };
  registry.add(declareOp("Affine")
                   .Attr("alpha", "", Attribute::FLOAT, 1.0F)
                   .Attr("beta", "", Attribute::FLOAT, 0.0F),
               convertAffine);
  registry.add(declareOp("Crop")
                   .Attr("border", "", Attribute::INTS, /*required=*/false)
                   .Attr("scale", "", Attribute::INTS, /*required=*/false),
               convertCrop);
  registry.add(declareOp("ImageScaler")
                   .Attr("scale", "", Attribute::FLOAT, 1.0F)
                   .Attr("bias", "", Attribute::FLOATS, /*required=*/false),
               convertImageScaler);
  registry.add(declareOp("Scale").Attr("scale", "", Attribute::FLOAT, 1.0F), convertScale);
  auto declareScaled = [&](const char *name) -> onnx::OpSchema {
    return declareOp(name).Attr("alpha", "", Attribute::FLOAT).Attr("beta", "", Attribute::FLOAT);
  };
  registry.add(declareScaled("ParametricSoftplus"), convertScaled<UnaryKind::Softplus>);
  registry.add(declareScaled("ScaledTanh"), convertScaled<UnaryKind::Tanh>);
}

} // namespace dropforge
