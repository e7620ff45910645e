#include "lib/Onnx/Training/Adapters/Products.h"

#include "lib/Onnx/Training/Adapters/ExpandProducts.h"
#include "lib/Support/Adapters.h"

namespace dropforge {
namespace {

using onnx::NodeProto;

/// Where an op has its weight, and for codes their scale, among its inputs.
struct ProductOp {
  StringRef name;
  int weight;
  std::optional<int> scale = std::nullopt;
};

constexpr ProductOp productOps[] = {{"Attention", 1},
                                    {"Conv", 1},
                                    {"ConvInteger", 1},
                                    {"DynamicQuantizeMatMul", 1, 2},
                                    {"FusedConv", 1},
                                    {"FusedGemm", 1},
                                    {"FusedMatMul", 1},
                                    {"Gemm", 1},
                                    {"MatMul", 1},
                                    {"MatMulInteger", 1},
                                    {"MatMulIntegerToFloat", 1, 3},
                                    {"MatMulNBits", 1, 2},
                                    {"QAttention", 1, 4},
                                    {"QGemm", 3, 4},
                                    {"QLinearConv", 3, 4},
                                    {"QLinearMatMul", 3, 4},
                                    {"TransposeMatMul", 1}};

class ProductFinder {
public:
  ProductFinder(const Signature &signature, const GraphIndex &index)
      : constants(signature.constants), index(index) {}

  std::optional<Product> match(NodeProto &node) const {
    const ProductOp *op =
        llvm::find_if(productOps, [&](auto &own) { return own.name == node.op_type(); });
    if (op == std::end(productOps) || isOnnxOp(node, "Attention") ||
        node.input_size() <= op->weight || node.output_size() == 0)
      return std::nullopt;
    Product product = {&index.graph, &node, op->weight};
    if (!traceWeight(product)) {
      product = {&index.graph, &node, 0};
      if (op->name != "MatMul" || !traceWeight(product))
        return std::nullopt;
    }
    // A file that was exported with adapters beside its weights has products by those too.
    if (isAdapterName(product.weight) || !readShape(product))
      return std::nullopt;
    if (op->scale)
      product.type = getScaleType(getInputOrEmpty(node, *op->scale));
    product.gain = getFloatAttribute(node, "alpha", 1);
    findFloats(product);
    return product;
  }

private:
  int getScaleType(StringRef name) const {
    if (auto found = constants.find(name); found != constants.end())
      return isWideFloat(found->second.getElementType())
                 ? int(getOnnxNumber(found->second.getElementType()))
                 : onnx::TensorProto::FLOAT;
    const NodeProto *producer = index.findProducer(name);
    const onnx::AttributeProto *value = producer ? findAttribute(*producer, "value") : nullptr;
    return value ? value->t().data_type() : onnx::TensorProto::FLOAT;
  }

  /// Follows the weight back to a constant, through nodes that only convert or transpose it.
  bool traceWeight(Product &product) const {
    std::string name = product.node->input(product.weightInput);
    while (!constants.contains(name)) {
      const NodeProto *step = index.findProducer(name);
      if (!step || step->input_size() == 0 || llvm::is_contained(product.path, step) ||
          !llvm::is_contained(
              {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Transpose"},
              StringRef(step->op_type())))
        return false;
      product.path.insert(product.path.begin(), step);
      name = step->input(0);
    }
    product.weight = name;
    Type stored = constants.at(name).getElementType();
    product.isQuantized = !isWideFloat(stored);
    product.type = int(getOnnxNumber(stored));
    for (const NodeProto *step : product.path) {
      if (step->op_type() == "Cast") {
        product.type = int(getIntAttribute(*step, "to"));
      } else if (step->op_type() == "DequantizeLinear") {
        product.isQuantized = true;
        product.type = int(getIntAttribute(*step, "output_dtype"));
        if (product.type == onnx::TensorProto::UNDEFINED)
          product.type = getScaleType(getInputOrEmpty(*step, 1));
      }
    }
    return true;
  }

  bool readShape(Product &product) const {
    const NodeProto &node = *product.node;
    if (node.op_type() == "MatMulNBits") {
      product.shape = {getIntAttribute(node, "N"), getIntAttribute(node, "K")};
      // The importer refuses sizes that the codes do not have, but adapters are made before that.
      constexpr int64_t mostPerByte = 4;
      int64_t most = mostPerByte * constants.at(product.weight).getElementCount();
      return product.shape[0] > 0 && product.shape[1] > 0 &&
             product.shape[1] <= most / product.shape[0];
    }
    product.shape = llvm::to_vector(constants.at(product.weight).getShape());
    bool isConv = StringRef(node.op_type()).contains("Conv");
    if ((isConv ? product.shape.size() < 3 : product.shape.size() != 2) ||
        llvm::is_contained(product.shape, 0))
      return false;
    product.isTransposed = !isConv && !product.isOnLeft() && !getIntAttribute(node, "transB");
    for (const NodeProto *step : product.path) {
      if (step->op_type() != "Transpose")
        continue;
      const onnx::AttributeProto *permutation = findAttribute(*step, "perm");
      if (isConv)
        return false;
      product.isTransposed ^=
          !permutation || permutation->ints().empty() || permutation->ints(0) != 0;
    }
    if (product.isTransposed)
      std::swap(product.shape[0], product.shape[1]);
    return true;
  }

  void findFloats(Product &product) const {
    NodeProto &node = *product.node;
    StringRef op = node.op_type();
    const NodeProto *quantizer = findQuantizer(index, node.input(0));
    if (getIntAttribute(node, "group", 1) != 1) {
      product.obstacle = "it is a grouped convolution";
    } else if (op.ends_with("MatMul") &&
               (getIntAttribute(node, "transA") || getIntAttribute(node, "transBatchA"))) {
      product.obstacle = "it transposes its input";
    } else if (op.ends_with("Integer")) {
      if (std::optional<Rescaling> rescaling = Rescaling::match(index, node)) {
        product.input = rescaling->quantizer->input(0);
        product.result = rescaling->result;
        product.type = rescaling->type;
      } else {
        product.obstacle = "its integers do not come from floats, or do not become floats again";
      }
    } else if (op == "MatMulIntegerToFloat" && quantizer &&
               product.type == onnx::TensorProto::FLOAT) {
      product.input = quantizer->input(0);
      product.result = &node;
    } else if (op == "MatMulIntegerToFloat" || op == "Attention" || op.starts_with("Q")) {
      if (!canExpand(node))
        product.obstacle = op.ends_with("Attention") ? "it has a KV cache or rotates its queries"
                                                     : "it has its channels last";
    } else {
      product.input = node.input(product.isOnLeft() ? 1 : 0);
      product.result = &node;
    }
    using Proto = onnx::TensorProto;
    if (product.obstacle.empty() &&
        !llvm::is_contained({Proto::FLOAT, Proto::DOUBLE, Proto::FLOAT16, Proto::BFLOAT16},
                            product.type))
      product.obstacle = "its result is not a float";
  }

  const llvm::StringMap<HostTensor> &constants;
  const GraphIndex &index;
};

} // namespace

std::vector<Product> findProducts(LoadedModel &model) {
  std::vector<Product> products;
  GraphIndex::forEach(*model.proto.mutable_graph(), [&](const GraphIndex &index) {
    for (NodeProto *node : index.nodes)
      if (std::optional<Product> product = ProductFinder(model.signature, index).match(*node))
        products.push_back(std::move(*product));
  });
  return products;
}

} // namespace dropforge
