#include "lib/Onnx/Ops/Shared/ContribSchema.h"

#include "lib/Onnx/File/Opsets.h"
#include "lib/Onnx/Node.h"

namespace dropforge {

using Schema = onnx::OpSchema;

/// Removes the mark at the end of a parameter's `name`, and returns what it stands for.
static Schema::FormalParameterOption takeOption(StringRef &name) {
  return name.consume_back("?")   ? Schema::Optional
         : name.consume_back("*") ? Schema::Variadic
                                  : Schema::Single;
}

static Schema declareOp(const char *name, StringRef inputs, StringRef outputs,
                        const std::vector<std::string> &types) {
  Schema schema;
  schema.SetDomain("com.microsoft").SetName(name).SinceVersion(1).TypeConstraint("T", types, "");
  for (StringRef input : llvm::split(inputs, ' ')) {
    Schema::FormalParameterOption option = takeOption(input);
    schema.Input(int(schema.inputs().size()), input.str(), "", "T", option);
  }
  for (StringRef output : llvm::split(outputs, ' ')) {
    Schema::FormalParameterOption option = takeOption(output);
    schema.Output(int(schema.outputs().size()), output.str(), "", "T", option);
  }
  return schema;
}

Schema declareContribOp(const char *name, StringRef inputs, StringRef outputs) {
  return declareOp(name, inputs, outputs, Schema::all_tensor_types_ir4());
}

Schema declareNarrowContribOp(const char *name, StringRef inputs) {
  return declareOp(name, inputs, "Y", Schema::all_tensor_types_ir11());
}

Schema declareDefaultDomainOp(const char *name, StringRef inputs, StringRef outputs) {
  return declareContribOp(name, inputs, outputs).SetDomain(onnxDomain.str());
}

Schema withWindowAttributes(Schema schema, bool needsKernel) {
  for (const char *name : {"dilations", "pads", "strides"})
    schema.Attr(name, "", onnx::AttributeProto::INTS, /*required=*/false);
  schema.Attr("kernel_shape", "", onnx::AttributeProto::INTS, needsKernel);
  return schema.Attr("auto_pad", "", onnx::AttributeProto::STRING, /*required=*/false);
}

void refuseInput(const Node &node, size_t position, StringRef name) {
  if (node.hasInput(position))
    refuse(DiagnosticCode::UnsupportedFeature, "the input '{0}' is not supported", name);
}

void refuseFlag(const Node &node, StringRef name) {
  if (node.getFlag(name))
    refuse(DiagnosticCode::UnsupportedAttribute, "'{0}' is not supported, and must be 0", name);
}

} // namespace dropforge
