#include "lib/Onnx/Converters.h"

#include "lib/Onnx/ModelFile.h"

#include <onnx/defs/schema.h>

namespace dropforge {
namespace {

/// Ops from before this opset are accepted only if it left them unchanged, or are Dropout.
constexpr int oldestOpset = 7;

const ConverterTable &getConverters() {
  static const ConverterTable converters = [] {
    ConverterTable table;
    for (auto *add :
         {addActivationConverters, addAttentionConverters, addElementwiseConverters,
          addIndexingConverters, addLossConverters, addNormalizationConverters,
          addProductConverters, addRandomConverters, addRecurrentConverters, addReduceConverters,
          addResizeConverters, addShapeConverters, addWindowConverters})
      add(table);
    return table;
  }();
  return converters;
}

void collectMissingOps(const onnx::GraphProto &proto, int opset,
                       std::map<std::string, SmallVector<StringRef>> &missing) {
  for (const onnx::NodeProto &node : proto.node()) {
    if (!findSchema(node, opset)) {
      std::string op = printable(node.op_type());
      if (!isDefaultDomain(node.domain()))
        op.insert(0, printable(node.domain()) + ".");
      else if (getConverters().contains(node.op_type()))
        op += " at opset " + std::to_string(opset);
      missing[op].push_back(getName(node));
    }
    for (const onnx::AttributeProto &attribute : node.attribute())
      if (attribute.has_g())
        collectMissingOps(attribute.g(), opset, missing);
  }
}

} // namespace

void refuseMissingOps(const onnx::GraphProto &graph, int opset) {
  std::map<std::string, SmallVector<StringRef>> missing;
  collectMissingOps(graph, opset, missing);
  std::string list;
  for (const auto &[op, nodes] : missing) {
    list += "\n  " + op + ": node " + quote(nodes.front());
    if (nodes.size() > 1)
      list += formatv(" and {0} more", nodes.size() - 1);
  }
  if (!missing.empty())
    refuse("the model uses {0} unsupported op{1}:{2}", missing.size(),
           missing.size() == 1 ? "" : "s", list);
}

const onnx::OpSchema *findSchema(const onnx::NodeProto &node, int opset) {
  if (!isDefaultDomain(node.domain()) || !getConverters().contains(node.op_type()))
    return nullptr;
  const onnx::OpSchema *schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
  bool isOutdated = opset < oldestOpset && node.op_type() != "Dropout" &&
                    schema != onnx::OpSchemaRegistry::Schema(node.op_type(), oldestOpset);
  return isOutdated ? nullptr : schema;
}

Converter getConverter(const onnx::NodeProto &node) { return getConverters().at(node.op_type()); }

} // namespace dropforge
