#include "lib/Onnx/OpRegistry.h"

#include "lib/Onnx/File/ModelFile.h"

#include <onnx/defs/schema.h>

namespace dropforge {
namespace {

const ConverterTable &getConverters() {
  static const ConverterTable converters = [] {
    ConverterTable table;
    for (auto *add : {addActivationConverters,  addAttentionConverters,     addCastConverters,
                      addControlFlowConverters, addConvolutionConverters,   addDetectionConverters,
                      addEinsumConverters,      addElementwiseConverters,   addIndexingConverters,
                      addLossConverters,        addNormalizationConverters, addPoolConverters,
                      addProductConverters,     addQuantizedConverters,     addRandomConverters,
                      addRecurrentConverters,   addReduceConverters,        addResizeConverters,
                      addSamplingConverters,    addScatterConverters,       addSelectionConverters,
                      addSequenceConverters,    addShapeConverters,         addSignalConverters,
                      addWithdrawnConverters})
      add(table);
    return table;
  }();
  return converters;
}

/// The ONNX library's function bodies are fast enough for these.
bool isExpanded(StringRef op) {
  return llvm::is_contained({"AffineGrid", "BlackmanWindow", "CenterCropPad", "HammingWindow",
                             "HannWindow", "SequenceMap"},
                            op);
}

} // namespace

void refuseMissingOps(const onnx::GraphProto &graph, int opset) {
  std::map<std::string, SmallVector<StringRef>> missing;
  forEachNode(graph, [&](const onnx::NodeProto &node) {
    if (findSchema(node, opset))
      return;
    std::string op = printable(node.op_type());
    if (!isDefaultDomain(node.domain()))
      op.insert(0, printable(node.domain()) + ".");
    else if (getConverter(node) || isExpanded(node.op_type()))
      op += " at opset " + std::to_string(opset);
    missing[op].push_back(getName(node));
  });
  std::string list;
  for (const auto &[op, nodes] : missing) {
    list += "\n  " + op + ": node " + quote(nodes.front());
    if (nodes.size() > 1)
      list += formatv(" and {0} more", nodes.size() - 1);
  }
  if (!missing.empty())
    refuse(DiagnosticCode::UnsupportedOp, "the model uses {0} unsupported op{1}:{2}",
           missing.size(), missing.size() == 1 ? "" : "s", list);
}

const onnx::OpSchema *findSchema(const onnx::NodeProto &node, int opset) {
  if (!isDefaultDomain(node.domain()) || !(getConverter(node) || isExpanded(node.op_type())))
    return nullptr;
  const onnx::OpSchema *schema = onnx::OpSchemaRegistry::Schema(node.op_type(), opset);
  return schema ? schema : findWithdrawnSchema(node.op_type());
}

Converter getConverter(const onnx::NodeProto &node) {
  return getConverters().lookup(node.op_type());
}

} // namespace dropforge
