// The converter for DynamicQuantizeLSTM, which ONNX Runtime's dynamic quantiser makes of an LSTM.
//
// It is an LSTM whose matmuls multiply codes. The whole input is quantised once, before the scan,
// and the hidden state at each step.

#include "lib/Onnx/Ops/Contrib/Inputs.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Quantized/Parameters.h"
#include "lib/Onnx/Ops/Recurrent.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"

namespace dropforge {
namespace {

/// The weights of the input or of the state, as `[directions, depth, 4*hidden]`.
struct Weights {
  Weights(Node &node, size_t position, size_t scalePosition) : codes(readBytes(node, position)) {
    Shape shape = getShape(readOfRank(node, position, 3));
    auto reshape = [&](size_t at) {
      Value parameter = node.getInput(at);
      Shape wanted = {shape[0]};
      if (getRank(parameter) > 1)
        wanted.push_back(shape[2]);
      return node.requireShape(
          parameter, wanted,
          quote(node.getInputName(at)) +
              " must have a number for each direction, or for each column too");
    };
    checkScale(node, scalePosition);
    requireElementType(node, scalePosition + 1, getElementType(codes));
    scales = node.graph.cast(reshape(scalePosition), node.graph.builder.getF32Type());
    zeros = reshape(scalePosition + 1);
  }

  /// Floats in the layout of an LSTM's weights, which give the layer its sizes.
  Value makePlaceholder(GraphBuilder &graph) const {
    return graph.transposeMatrix(graph.cast(codes, graph.builder.getF32Type()));
  }

  Value codes, scales, zeros;
};

Outputs convertDynamicQuantizeLstm(Node &node) {
  GraphBuilder &graph = node.graph;
  node.declareSettings(1);
  requireElementType(node, 0, graph.builder.getF32Type());
  std::array both = {Weights(node, 1, 8), Weights(node, 2, 10)};
  Value forInput = both[0].makePlaceholder(graph), forState = both[1].makePlaceholder(graph);
  RecurrentLayer layer = readRecurrentLayer(node, Cell::Lstm, forInput, forState);

  layer.multiply = [&](Value x, int64_t direction, bool isState) {
    const Weights &weights = both[isState];
    Shape shape = getShape(isState ? layer.recurrence : layer.weights);
    auto pick = [&](Value value) { return graph.pick(value, 0, direction); };
    auto pickRow = [&](Value value) {
      return getRank(value) == 1 ? pick(value)
                                 : graph.rebind(graph.unsqueeze(pick(value), 0), {1, shape[1]});
    };
    Value matrix = graph.rebind(pick(weights.codes), {shape[2], shape[1]});
    auto [codes, quantization] = quantizeDynamically(graph, x);
    return multiplyQuantized(graph, codes, quantization, matrix,
                             {pickRow(weights.scales), pickRow(weights.zeros)});
  };
  return finishRecurrentLayer(node, buildRecurrentScan(graph, layer));
}

} // namespace

void registerQuantizedLstmOps(OpRegistry &registry) {
  using Attribute = onnx::AttributeProto;
  constexpr bool optional = false;
  registry.add(declareContribOp("DynamicQuantizeLSTM",
                                "X W R B? sequence_lens? initial_h? initial_c? P? W_scale "
                                "W_zero_point R_scale R_zero_point",
                                "Y? Y_h? Y_c?")
                   .Attr("activation_alpha", "", Attribute::FLOATS, optional)
                   .Attr("activation_beta", "", Attribute::FLOATS, optional)
                   .Attr("activations", "", Attribute::STRINGS, optional)
                   .Attr("clip", "", Attribute::FLOAT, optional)
                   .Attr("direction", "", Attribute::STRING, "forward")
                   .Attr("hidden_size", "", Attribute::INT, optional)
                   .Attr("input_forget", "", Attribute::INT, optional),
               convertDynamicQuantizeLstm);
}

} // namespace dropforge
