// Converters for QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear.

#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Quantized/Parameters.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"

namespace dropforge {
namespace {

Granularity readGranularity(Node &node) {
  int64_t block = node.hasAttribute("block_size") ? node.getInt("block_size") : 0;
  if (block < 0 || block > INT32_MAX)
    refuse(DiagnosticCode::UnsupportedAttribute, "'block_size' must be positive, but is {0}",
           block);
  return {getShape(node.getInput(0)), node.hasAttribute("axis") ? node.getInt("axis") : 1, block};
}

/// Returns the element type that `attribute` names, or else the scale's. float32 replaces a type
/// that has no arithmetic, such as float8e8m0.
Type getPrecision(Node &node, StringRef attribute) {
  Type type = node.getFlag(attribute) ? node.getType(attribute) : getElementType(node.getInput(1));
  return isWideFloat(type) ? type : node.graph.builder.getF32Type();
}

Type readCodeType(Node &node) {
  Type type = node.hasInput(2)               ? getElementType(node.getInput(2))
              : node.getFlag("output_dtype") ? node.getType("output_dtype")
                                             : node.graph.builder.getIntegerType(8, false);
  if (node.getFlag("output_dtype") && node.getType("output_dtype") != type)
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'output_dtype' must be the zero point's {0}, but is {1}", getElementName(type),
           getElementName(node.getType("output_dtype")));
  if (isFloat(type) ? !isNarrow(type) : isBool(type) || getElementBytes(type) > 2)
    refuse(DiagnosticCode::UnsupportedType,
           "{0} must be an integer of up to 16 bits or a float of up to 8, but is {1}",
           node.hasInput(2) ? quote(node.getInputName(2)) : "'output_dtype'", getElementName(type));
  return type;
}

Outputs convertQuantizeLinear(Node &node) {
  node.declareSettings(1);
  if (!getElementType(node.getInput(0)).isSignlessInteger(32))
    readWideFloats(node, 0);
  Quantization quantization = readQuantization(node, 1, readCodeType(node), readGranularity(node));
  return quantizeToAnyType(node.graph,
                           node.graph.cast(node.getInput(0), getPrecision(node, "precision")),
                           quantization, !node.hasAttribute("saturate") || node.getInt("saturate"));
}

Outputs convertDequantizeLinear(Node &node) {
  node.declareSettings(1);
  Value codes = node.getInput(0);
  if (Type type = codes.getType(); isWideFloat(type) || isBool(type) || getElementBytes(type) > 4)
    refuse(DiagnosticCode::UnsupportedType,
           "{0} must hold integers of up to 32 bits or floats of up to 8, but is {1}",
           quote(node.getInputName(0)), getElementName(type));
  return dequantize(node.graph, codes,
                    readQuantization(node, 1, getElementType(codes), readGranularity(node)),
                    getPrecision(node, "output_dtype"));
}

Outputs convertDynamicQuantizeLinear(Node &node) {
  auto [codes, quantization] = quantizeDynamically(node.graph, readWideFloats(node, 0));
  return {codes, node.graph.cast(quantization.scale, getElementType(node.getInput(0))),
          quantization.zero};
}

} // namespace

void registerQuantizeOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"DequantizeLinear", convertDequantizeLinear},
      {"DynamicQuantizeLinear", convertDynamicQuantizeLinear},
      {"QuantizeLinear", convertQuantizeLinear},
  };
  registry.add(onnxDomain, ops);

  // ONNX Runtime's quantiser uses its own versions for types that the model's opset lacks.
  auto declare = [](const char *name) {
    onnx::OpSchema schema = declareNarrowContribOp(name, "x scale zero_point?");
    return schema.Attr("axis", "", onnx::AttributeProto::INT, /*required=*/false);
  };
  registry.add(declare("DequantizeLinear"), convertDequantizeLinear);
  registry.add(declare("QuantizeLinear"), convertQuantizeLinear);
}

} // namespace dropforge
