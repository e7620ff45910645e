// Experimental ops that ONNX has withdrawn, and that files converted before 2019 still have.

#include "lib/Onnx/OpRegistry.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

#include <onnx/defs/schema.h>

namespace dropforge {
namespace {

Outputs convertAffine(Node &node) {
  return node.graph.add(node.graph.mul(node.getFloatInput(0), node.getFloat("alpha")),
                        node.getFloat("beta"));
}

Outputs convertImageScaler(Node &node) {
  GraphBuilder &graph = node.graph;
  Value scaled = graph.mul(node.getFloatInput(0, 4), node.getFloat("scale"));
  if (!node.has("bias"))
    return scaled;
  auto biases = llvm::map_to_vector(node.getFloats("bias"), [&](float bias) {
    return graph.filled(bias, {1, 1, 1}, getElementType(scaled));
  });
  if (biases.empty())
    refuse("'bias' must have a value for each channel");
  return graph.add(scaled, node.expand(graph.concat(biases, 0), getShape(scaled)));
}

Outputs convertCrop(Node &node) {
  Value result = node.getInputOfRank(0, 4);
  SmallVector<int64_t> border = getList(node, "border", 4, 0); // Left, top, right and bottom.
  for (int64_t axis : {2, 3}) {
    Dim size = getShape(result)[axis], start = border[3 - axis];
    Dim kept = node.has("scale") ? getList(node, "scale", 2, 0)[axis - 2]
                                 : size - start - border[5 - axis];
    node.facts.requireLessOrEqual(start + node.facts.requireSize(kept, "the border must fit"), size,
                                  "the crop must fit");
    result = node.graph.narrow(result, axis, start, kept);
  }
  return result;
}

} // namespace

const onnx::OpSchema *findWithdrawnSchema(StringRef op) {
  using Attribute = onnx::AttributeProto;
  auto declare = [] {
    onnx::OpSchema schema;
    schema.Input(0, "input", "", "tensor(float)").Output(0, "output", "", "tensor(float)");
    return schema;
  };
  static const llvm::StringMap<onnx::OpSchema> schemas = [&] {
    llvm::StringMap<onnx::OpSchema> all = {
        {"Affine", declare()
                       .Attr("alpha", "", Attribute::FLOAT, 1.0F)
                       .Attr("beta", "", Attribute::FLOAT, 0.0F)},
        {"Crop", declare()
                     .Attr("border", "", Attribute::INTS, false)
                     .Attr("scale", "", Attribute::INTS, false)},
        {"ImageScaler", declare()
                            .Attr("scale", "", Attribute::FLOAT, 1.0F)
                            .Attr("bias", "", Attribute::FLOATS, false)}};
    for (auto &[name, schema] : all)
      schema.SetName(name.str()).Finalize();
    return all;
  }();
  auto found = schemas.find(op);
  return found == schemas.end() ? nullptr : &found->second;
}

void addWithdrawnConverters(ConverterTable &table) {
  table.insert({
      {"Affine", convertAffine},
      {"Crop", convertCrop},
      {"ImageScaler", convertImageScaler},
  });
}

} // namespace dropforge
