#include "lib/Onnx/Training/Adapters/ExpandProducts.h"

namespace dropforge {
namespace {

using onnx::NodeProto;

bool isAttention(const NodeProto &node) {
  return node.op_type() == "QAttention" ||
         (node.op_type() == "Attention" && !isOnnxOp(node, "Attention"));
}

/// Builds the nodes that replace one product.
class Expander {
public:
  Expander(GraphEditor &editor, onnx::GraphProto &graph, NodeProto &node)
      : editor(editor), graph(graph), node(node), original(node) {}

  NodeProto &expand() {
    StringRef op = original.op_type();
    if (op == "DynamicQuantizeMatMul") {
      NodeProto &quantizer = add("DynamicQuantizeLinear", {input(0)});
      quantizer.add_output(editor.takeName(quantizer.name() + "_scale"));
      quantizer.add_output(editor.takeName(quantizer.name() + "_zero_point"));
      return multiplyAndAdd(
          dequantize(quantizer.output(0), quantizer.output(1), quantizer.output(2)),
          dequantize(input(1), input(2), input(3), columnAxis), input(4));
    }
    if (op == "MatMulIntegerToFloat")
      return multiplyAndAdd(dequantize(input(0), input(2), input(4)),
                            dequantize(input(1), input(3), input(5), columnAxis), input(6));
    if (op == "Attention")
      return attend(input(0), input(1), input(3), input(5));
    if (op == "QAttention")
      return attend(dequantize(input(0), input(3), input(6)),
                    dequantize(input(1), input(4), input(7), columnAxis), input(5), "");
    return expandQLinear();
  }

  void expand(const Rescaling &rescaling) {
    bool isConv = original.op_type() == "ConvInteger";
    std::string scale = rescaling.otherScale;
    if (scale.empty())
      scale = editor.addScalar(getName(original) + "/scale", 1);
    else if (rescaling.isCombined)
      scale = add("Div", {scale, rescaling.inputScale}).output(0);
    if (isConv && !rescaling.otherScale.empty())
      scale = add("Reshape", {scale, addIndex(-1)}).output(0);
    NodeProto &product = add(isConv ? "Conv" : "MatMul",
                             {dequantize(input(0), rescaling.inputScale, input(2)),
                              dequantize(input(1), scale, input(3), isConv ? 0 : columnAxis)});
    *product.mutable_attribute() = original.attribute();
    NodeProto &cast = add("Cast", {product.output(0)});
    setAttribute(cast, "to", rescaling.type);
    editor.takeOutput(cast, *rescaling.result);
  }

private:
  static constexpr int64_t columnAxis = -1;

  std::string input(int position) const { return getInputOrEmpty(original, position); }

  NodeProto &add(StringRef op, ArrayRef<std::string> inputs) {
    return editor.add(graph, getName(original), op, inputs);
  }

  std::string addIndex(int64_t value) {
    return editor.addConstant(
        getName(original) + "/index",
        HostTensor::ofIntegers(IntegerType::get(editor.getContext(), 64), 1, value));
  }

  /// Turns the node into the last one of its expansion, so that it keeps its name and its output.
  NodeProto &finishWith(StringRef op, ArrayRef<std::string> inputs) {
    editor.change(node).set_op_type(op.str());
    node.clear_domain();
    node.clear_attribute();
    node.mutable_input()->Assign(inputs.begin(), inputs.end());
    while (node.input().rbegin()->empty())
      node.mutable_input()->RemoveLast();
    return node;
  }

  /// With an `axis`, the scale may have a number for each index of that.
  std::string dequantize(const std::string &codes, const std::string &scale,
                         const std::string &zero, std::optional<int64_t> axis = std::nullopt) {
    constexpr int64_t firstOpsetWithAxis = 13;
    NodeProto &conversion = add("DequantizeLinear", {codes, scale, zero});
    if (axis)
      setAttribute(conversion, "axis", *axis);
    if (axis && editor.getOpset() < firstOpsetWithAxis)
      editor.useContribDomain(conversion);
    return conversion.output(0);
  }

  NodeProto &multiplyAndAdd(const std::string &lhs, const std::string &rhs,
                            const std::string &bias) {
    if (bias.empty())
      return finishWith("MatMul", {lhs, rhs});
    NodeProto &product = add("MatMul", {lhs, rhs});
    finishWith("Add", {product.output(0), bias});
    return product;
  }

  /// QLinearMatMul, QLinearConv and QGemm. The bias of the last two has the scale of the sums.
  NodeProto &expandQLinear() {
    bool isGemm = original.op_type() == "QGemm", isConv = original.op_type() == "QLinearConv";
    int bias = isGemm ? 6 : 8, outputScale = isGemm ? 7 : 6;
    bool hasOutputsFirst = isConv || getIntAttribute(original, "transB");
    SmallVector<std::string> operands = {
        dequantize(input(0), input(1), input(2)),
        dequantize(input(3), input(4), input(5), hasOutputsFirst ? 0 : columnAxis)};
    if (!input(bias).empty())
      operands.push_back(
          dequantize(input(bias), add("Mul", {input(1), input(4)}).output(0), "", columnAxis));
    NodeProto &product = add(isGemm ? "Gemm" : isConv ? "Conv" : "MatMul", operands);
    *product.mutable_attribute() = original.attribute();
    llvm::erase_if(*product.mutable_attribute(),
                   [](auto &own) { return own.name() == "channels_last"; });
    if (isGemm)
      setFloatAttribute(product, "beta", getFloatAttribute(original, "alpha", 1));
    if (input(outputScale).empty())
      finishWith("Identity", {product.output(0)});
    else
      finishWith("QuantizeLinear", {product.output(0), input(outputScale), input(outputScale + 1)});
    return product;
  }

  /// Projects with a MatMul, and leaves the rest to a MultiHeadAttention.
  NodeProto &attend(const std::string &x, const std::string &weight, const std::string &mask,
                    const std::string &scoreBias) {
    NodeProto &product = add("MatMul", {x, weight});
    const onnx::AttributeProto *sizes = findAttribute(original, "qkv_hidden_sizes");
    NodeProto &split = add("Split", {product.output(0)});
    setAttribute(split, "axis", 2);
    for (const char *part : {"_keys", "_values"})
      split.add_output(editor.takeName(split.name() + part));
    constexpr int64_t firstOpsetWithSizesInput = 13, firstOpsetWithCount = 18;
    if (sizes && editor.getOpset() >= firstOpsetWithSizesInput)
      split.add_input(editor.addConstant(
          split.name() + "_sizes",
          HostTensor::ofIntegers(IntegerType::get(editor.getContext(), 64), sizes->ints_size(),
                                 llvm::to_vector_of<int64_t>(sizes->ints()))));
    else if (sizes)
      (*split.add_attribute() = *sizes).set_name("split");
    else if (editor.getOpset() >= firstOpsetWithCount)
      setAttribute(split, "num_outputs", 3);
    editor.useContribDomain(
        finishWith("MultiHeadAttention",
                   {split.output(0), split.output(1), split.output(2), input(2), mask, scoreBias}));
    for (const char *name : {"mask_filter_value", "num_heads", "scale", "unidirectional"})
      if (const onnx::AttributeProto *attribute = findAttribute(original, name))
        *node.add_attribute() = *attribute;
    return product;
  }

  GraphEditor &editor;
  onnx::GraphProto &graph;
  NodeProto &node;
  const NodeProto original;
};

/// Leaves it to a DynamicQuantizeLinear only to find the range, which counts as a constant for the
/// gradient, and has a QuantizeLinear write the codes.
void splitDynamicQuantizer(GraphEditor &editor, onnx::GraphProto &graph, NodeProto &node) {
  std::string stem = getName(node).str();
  editor.change(node);
  while (node.output_size() < 3)
    node.add_output();
  for (std::string &output : *node.mutable_output())
    if (output.empty())
      output = editor.takeName(stem + "_output");
  editor.takeOutput(
      editor.add(graph, stem, "QuantizeLinear", {node.input(0), node.output(1), node.output(2)}),
      node);
  NodeProto &detach = editor.add(graph, stem, "Identity", {node.input(0)});
  detach.add_metadata_props()->set_key("dropforge.stop_gradient");
  node.set_input(0, detach.output(0));
}

} // namespace

std::string getInputOrEmpty(const NodeProto &node, int position) {
  return position < node.input_size() ? node.input(position) : "";
}

NodeProto *findQuantizer(const GraphIndex &index, StringRef codes) {
  NodeProto *node = index.findProducer(codes);
  return node && node->input_size() > 0 && node->output(0) == codes &&
                 (node->op_type() == "QuantizeLinear" || isOnnxOp(*node, "DynamicQuantizeLinear"))
             ? node
             : nullptr;
}

std::optional<Rescaling> Rescaling::match(const GraphIndex &index, const NodeProto &product) {
  if (product.input_size() < 2 || product.output_size() != 1)
    return std::nullopt;
  NodeProto *quantizer = findQuantizer(index, product.input(0));
  NodeProto *result = index.findOnlyReader(product.output(0), "Cast");
  if (!quantizer || !result)
    return std::nullopt;
  int type = int(getIntAttribute(*result, "to"));
  std::string scale = quantizer->op_type() == "QuantizeLinear" ? getInputOrEmpty(*quantizer, 1)
                      : quantizer->output_size() > 1           ? quantizer->output(1)
                                                               : "";
  SmallVector<std::string> factors;
  while (factors.size() < 2) {
    NodeProto *next = index.findOnlyReader(result->output(0), "Mul");
    if (!next || next->input_size() != 2)
      break;
    const std::string &factor = next->input(next->input(0) == result->output(0) ? 1 : 0);
    NodeProto *source = index.findProducer(factor);
    // A weight's scale is an initializer or a Constant, unlike an activation that gates the result.
    if (factors.empty() && source && isOnnxOp(*source, "Mul") &&
        llvm::is_contained(source->input(), scale))
      llvm::append_range(factors, source->input());
    else if (factors.empty() || factor == scale ||
             (factors[0] == scale && (!source || isOnnxOp(*source, "Constant"))))
      factors.push_back(factor);
    else
      break;
    result = next;
  }
  if (scale.empty() || factors.empty())
    return std::nullopt;
  auto *own = llvm::find(factors, scale);
  bool isCombined = own == factors.end();
  if (!isCombined)
    factors.erase(own);
  return Rescaling{quantizer, result, scale, factors.empty() ? "" : factors[0], isCombined, type};
}

bool canExpand(const NodeProto &node) {
  if (node.output_size() == 0 || node.input_size() < 2)
    return false;
  if (isAttention(node))
    return getInputOrEmpty(node, node.op_type() == "Attention" ? 4 : 8).empty() &&
           llvm::all_of(llvm::drop_begin(node.output()), std::mem_fn(&std::string::empty)) &&
           !getIntAttribute(node, "do_rotary");
  return llvm::is_contained({"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "QGemm",
                             "QLinearConv", "QLinearMatMul"},
                            StringRef(node.op_type())) &&
         !getIntAttribute(node, "channels_last");
}

NodeProto &expandProduct(GraphEditor &editor, onnx::GraphProto &graph, NodeProto &node) {
  return Expander(editor, graph, node).expand();
}

void expandIntegerProducts(GraphEditor &editor) {
  onnx::GraphProto &main = *editor.model.proto.mutable_graph();
  GraphIndex::forEach(main, [&](const GraphIndex &index) {
    for (NodeProto *node : index.nodes) {
      if (isOnnxOp(*node, "MatMulInteger") || isOnnxOp(*node, "ConvInteger")) {
        if (std::optional<Rescaling> rescaling = Rescaling::match(index, *node))
          Expander(editor, index.graph, *node).expand(*rescaling);
      } else if (canExpand(*node) && node->op_type() != "Attention") {
        expandProduct(editor, index.graph, *node);
      }
    }
  });
  GraphIndex::forEach(main, [&](const GraphIndex &index) {
    for (NodeProto *node : index.nodes)
      if (isOnnxOp(*node, "DynamicQuantizeLinear") && node->input_size() == 1)
        splitDynamicQuantizer(editor, index.graph, *node);
  });
}

} // namespace dropforge
