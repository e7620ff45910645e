#include "lib/Onnx/Schema.h"

#include "dropforge/IR/Types.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Support/Text.h"

#include <onnx/defs/schema.h>

namespace dropforge {
namespace {

/// `OpSchema::Verify` makes these checks too, but its exceptions carry no code, and name neither
/// the expected type nor the attributes that the op has.
void checkAttributes(const onnx::NodeProto &node, const onnx::OpSchema &schema) {
  for (const onnx::AttributeProto &attribute : node.attribute()) {
    auto declared = schema.attributes().find(attribute.name());
    if (declared == schema.attributes().end() && !attribute.name().starts_with("__")) {
      auto known = llvm::to_vector_of<std::string>(llvm::make_first_range(schema.attributes()));
      llvm::sort(known);
      refuse(DiagnosticCode::UnsupportedAttribute, "since opset {0} the op has {1}",
             schema.SinceVersion(),
             text::describeUnknown("attribute", attribute.name(), {known.data(), known.size()}));
    }
    auto getName = [](auto type) {
      return StringRef(onnx::AttributeProto::AttributeType_Name(type)).lower();
    };
    if (declared != schema.attributes().end() && declared->second.type != attribute.type())
      refuse(DiagnosticCode::UnsupportedAttribute,
             "the attribute {0} must be of type {1}, but is of type {2}", quote(attribute.name()),
             getName(declared->second.type), getName(attribute.type()));
  }
  for (const auto &[name, declared] : schema.attributes())
    if (declared.required &&
        llvm::none_of(node.attribute(), [&](auto &own) { return own.name() == name; }))
      refuse(DiagnosticCode::UnsupportedAttribute,
             "the attribute '{0}' is required, but is missing", name);
}

} // namespace

void checkNode(const onnx::NodeProto &node, const onnx::OpSchema &schema) {
  checkAttributes(node, schema);
  schema.Verify(node);
}

void checkNarrowInputs(const onnx::NodeProto &node, const onnx::OpSchema &schema,
                       ArrayRef<OnnxValue> inputs) {
  for (auto [position, input] : llvm::enumerate(inputs)) {
    if (input.kind != OnnxValue::Tensor || !isNarrow(input.tensor.getType()))
      continue;
    std::string name = onnx::TensorProto_DataType_Name(int(getOnnxNumber(input.tensor.getType())));
    const auto &formal = schema.inputs()[std::min(position, schema.inputs().size() - 1)];
    if (!formal.GetTypes().contains(
            onnx::Utils::DataTypeUtils::ToType("tensor(" + StringRef(name).lower() + ")")))
      refuse(DiagnosticCode::UnsupportedType, "{0} cannot be {1} for this op; cast it first",
             quote(node.input(int(position))), getElementName(input.tensor.getType()));
  }
}

onnx::FunctionProto getFunctionBody(const onnx::NodeProto &node, const onnx::OpSchema &schema,
                                    ArrayRef<OnnxValue> inputs, int opset) {
  std::vector<onnx::TypeProto> types(inputs.size());
  for (auto [type, input] : llvm::zip(types, inputs))
    if (input.isSequence())
      type.mutable_sequence_type();
    else if (input.tensor)
      type.mutable_tensor_type()->set_elem_type(int(getOnnxNumber(input.tensor.getType())));
  onnx::FunctionProto function;
  if (const onnx::FunctionProto *fixed = schema.GetFunction(opset))
    function = *fixed;
  else if (!schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(node, types),
                                                 function, opset))
    refuse(DiagnosticCode::UnsupportedFeature,
           "the ONNX library cannot expand it for these inputs and attributes");
  for (const auto &[_, attribute] : schema.attributes())
    if (attribute.default_value.has_name())
      *function.add_attribute_proto() = attribute.default_value;
  return function;
}

} // namespace dropforge
