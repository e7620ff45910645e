#include "lib/Onnx/Training/Adapters/AttachAdapter.h"

#include "lib/Onnx/Training/Adapters/ExpandProducts.h"
#include "lib/Support/Adapters.h"

namespace dropforge {
namespace {

using onnx::NodeProto;

/// Builds an adapter's nodes for one product.
class AdapterBuilder {
public:
  AdapterBuilder(GraphEditor &editor, const Adapter &adapter, const Product &product)
      : editor(editor), adapter(adapter), product(product),
        stem(adapter.layer.name + adapterNodeMark.str()) {}

  void build(double dropout) {
    NodeProto &node =
        product.result ? *product.node : expandProduct(editor, *product.graph, *product.node);
    NodeProto &result = product.result ? *product.result : node;
    std::string x = convert(product.result ? product.input : node.input(0), product.type, f32);
    if (dropout > 0)
      x = drop(x, dropout);
    if (getIntAttribute(node, "transA"))
      x = add("Transpose", {x}).output(0);
    // The scale applies between the two factors, where the tensor is smallest.
    NodeProto &first = multiply(x, adapter.layer.name + adapterSuffixA);
    for (const char *name : {"auto_pad", "dilations", "kernel_shape", "pads", "strides"})
      if (const onnx::AttributeProto *window = findAttribute(node, name))
        *first.add_attribute() = *window;
    std::string update = multiply(scale(first.output(0), adapter.getScale(), f32),
                                  adapter.layer.name + adapterSuffixB)
                             .output(0);
    addTo(result, convert(update, f32, product.type));
  }

private:
  static constexpr int f32 = onnx::TensorProto::FLOAT;

  NodeProto &add(StringRef op, ArrayRef<std::string> inputs) {
    return editor.add(*product.graph, stem, op, inputs);
  }

  std::string convert(const std::string &x, int from, int to) {
    if (from == to)
      return x;
    NodeProto &cast = add("Cast", {x});
    setAttribute(cast, "to", to);
    return cast.output(0);
  }

  std::string drop(const std::string &x, double ratio) {
    constexpr int64_t firstOpsetWithRatioInput = 12;
    NodeProto &dropout = add("Dropout", {x});
    if (editor.getOpset() >= firstOpsetWithRatioInput)
      dropout.add_input(editor.addScalar(stem + "_dropout", ratio));
    else
      setFloatAttribute(dropout, "ratio", float(ratio));
    return dropout.output(0);
  }

  std::string scale(const std::string &x, double factor, int type) {
    constexpr int64_t firstOpsetThatBroadcasts = 7;
    NodeProto &mul = add("Mul", {x, editor.addScalar(stem + "_scale", factor, type)});
    if (editor.getOpset() < firstOpsetThatBroadcasts)
      setAttribute(mul, "broadcast", 1);
    return mul.output(0);
  }

  NodeProto &multiply(const std::string &x, const std::string &parameter) {
    if (product.isConv())
      return add("Conv", {x, parameter});
    if (product.isOnLeft())
      return add("MatMul", {parameter, x});
    return add("MatMul", {x, add("Transpose", {parameter}).output(0)});
  }

  void addTo(NodeProto &result, const std::string &update) {
    if (!findAttribute(result, "activation")) {
      NodeProto &sum = add("Add", {"", update});
      editor.takeOutput(sum, result);
      sum.set_input(0, result.output(0));
      return;
    }
    // A fused activation comes after the sum, so the update joins the op's own addend.
    int position = product.isConv() ? 3 : 2;
    std::string addend = getInputOrEmpty(editor.change(result), position);
    if (!addend.empty() && !product.isConv())
      addend = scale(addend, getFloatAttribute(result, "beta", 1), product.type);
    if (!product.isConv())
      setFloatAttribute(result, "beta", 1);
    while (result.input_size() <= position)
      result.add_input();
    result.set_input(position, addend.empty() ? update : add("Add", {update, addend}).output(0));
  }

  GraphEditor &editor;
  const Adapter &adapter;
  const Product &product;
  std::string stem;
};

} // namespace

void attachAdapter(GraphEditor &editor, const Adapter &adapter, double dropout) {
  for (const Product &product : adapter.layer.products)
    AdapterBuilder(editor, adapter, product).build(dropout);
}

} // namespace dropforge
