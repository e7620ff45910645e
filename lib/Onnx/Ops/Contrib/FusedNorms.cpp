// Converters for ONNX Runtime's normalisations, which are fused with the sums before them. A
// half-precision node computes in float32, as its kernels there do.

#include "dropforge/IR/Ops/LayerNorm.h"
#include "lib/Onnx/Ops/Activations.h"
#include "lib/Onnx/Ops/Contrib/Inputs.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Normalization.h"
#include "lib/Onnx/Ops/Quantized/Parameters.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"
#include "lib/Onnx/Ops/Shared/SlidingWindow.h"

namespace dropforge {
namespace {

Value widen(GraphBuilder &graph, Value x) { return graph.cast(x, widenHalf(getElementType(x))); }

Value buildLayerNorm(Node &node, Value x, bool isRms = false) {
  return node.graph.create<LayerNormOp>(x, APFloat(node.getFloat("epsilon")), isRms);
}

/// The sum of the node's first input, `skip`, and any bias.
Value addResidual(Node &node, Value skip, size_t biasPosition) {
  GraphBuilder &graph = node.graph;
  Value input = node.getFloatInput(0, 1);
  requireSameElementType({input, skip});
  // The bias comes first, so that it can join the matmul that usually precedes the node.
  Value biased = addBias(node, widen(graph, input), biasPosition);
  return graph.add(biased, node.broadcastTo(widen(graph, skip), getShape(input)));
}

/// With `IsRms`, this is SkipSimplifiedLayerNormalization, which neither centres nor shifts.
template <bool IsRms>
Outputs convertSkipNorm(Node &node) {
  constexpr size_t gain = 2, shift = 3, bias = IsRms ? 3 : 4;
  GraphBuilder &graph = node.graph;
  Type type = getElementType(node.getInput(0)), f32 = graph.builder.getF32Type();
  Value sum = addResidual(node, node.getInput(1), bias), mean, factor;
  Value result = graph.mul(buildLayerNorm(node, sum, IsRms), readRow(node, gain, sum));
  int64_t last = getRank(sum) - 1;
  if (IsRms) {
    factor = buildInverseRms(graph, sum, last, node.getFloat("epsilon"));
    mean = graph.splat(0, factor);
  } else {
    std::tie(mean, factor) = graph.moments(sum, last);
    factor = buildInverseDeviation(graph, factor, node.getFloat("epsilon"));
    result = addBias(node, result, shift);
  }
  return {graph.castBack(result, type), graph.cast(mean, f32), graph.cast(factor, f32),
          graph.castBack(sum, type)};
}

/// The inputs that EmbedLayerNormalization and its quantised form share.
enum EmbedInput : uint8_t {
  Words,
  Segments,
  WordTable,
  PositionTable,
  SegmentTable,
  Gain,
  Shift,
  AttentionMask
};

/// `decode` turns elements of the table or the vector at a position into floats. `positions` is
/// null if they count up from 0.
Outputs embedAndNormalize(Node &node, Value positions, function_ref<Value(size_t, Value)> decode) {
  GraphBuilder &graph = node.graph;
  Shape shape = getShape(readOfRank(node, Words, 2));
  Dim hidden = getShape(readOfRank(node, WordTable, 2))[1];
  auto readTable = [&](size_t position) {
    Value table = readOfRank(node, position, 2);
    return node.requireShape(table, {getShape(table)[0], hidden},
                             "the embeddings must have one hidden size");
  };
  auto embed = [&](size_t table, Value indices, StringRef what) {
    return decode(table, lookUpRows(graph, readTable(table), indices, what));
  };
  auto readLikeWords = [&](size_t position) {
    Value numbers = node.getIndexInput(position);
    return node.requireShape(numbers, shape,
                             quote(node.getInputName(position)) + " must match the input's ids");
  };
  Value sum = embed(WordTable, node.getIndexInput(Words), "token");
  if (positions) {
    sum = graph.add(sum, embed(PositionTable, node.broadcastTo(positions, shape), "position"));
  } else {
    Value table = readTable(PositionTable);
    node.facts.requireLessOrEqual(shape[1], getShape(table)[0],
                                  "each position must have an embedding");
    sum = graph.add(sum, decode(PositionTable, graph.narrow(table, 0, 0, shape[1])));
  }
  if (node.hasInput(Segments) != node.hasInput(SegmentTable))
    refuse("'segment_ids' and 'segment_embedding' must be given together");
  if (node.hasInput(Segments))
    sum = graph.add(sum, embed(SegmentTable, readLikeWords(Segments), "segment"));

  auto readVector = [&](size_t position) {
    Value vector = node.getInput(position);
    return decode(position, node.requireShape(vector, hidden,
                                              quote(node.getInputName(position)) +
                                                  " must match the hidden size"));
  };
  Value scaled = graph.mul(buildLayerNorm(node, sum), readVector(Gain));
  Type i32 = graph.builder.getI32Type();
  Value lengths = graph.filled(0, shape[0], i32);
  if (node.hasInput(AttentionMask)) {
    Value ones = graph.cast(graph.compare(Predicate::Eq, readLikeWords(AttentionMask), 1), i32);
    lengths = graph.squeeze(graph.reduce(ReduceKind::Sum, ones, 1), 1);
  }
  return {graph.add(scaled, readVector(Shift)), lengths, sum};
}

Outputs convertEmbedLayerNormalization(Node &node) {
  constexpr size_t positions = 8;
  Value words = node.getFloatInput(WordTable);
  Outputs outputs =
      embedAndNormalize(node, node.hasInput(positions) ? node.getIndexInput(positions) : nullptr,
                        [&](size_t /*position*/, Value elements) {
                          requireSameElementType({words, elements});
                          return widen(node.graph, elements);
                        });
  for (size_t position : {0, 2})
    outputs[position] = node.graph.castBack(outputs[position].tensor, getElementType(words));
  return outputs;
}

Outputs convertQEmbedLayerNormalization(Node &node) {
  // The five scales, and then the five zero points, follow the mask in the order of their codes.
  constexpr size_t toScale = 6, toZeroPoint = 11;
  node.declareSettings(0);
  return embedAndNormalize(node, nullptr, [&](size_t position, Value codes) {
    Type type = getElementType(readBytes(node, position));
    return dequantize(node.graph, codes,
                      {readScale(node, position + toScale, Granularity::perTensor()),
                       readZeroPoint(node, position + toZeroPoint, type, Granularity::perTensor())},
                      node.graph.builder.getF32Type());
  });
}

/// The normalisation and the activation of GroupNorm and SkipGroupNorm, of a float32 or wider `x`.
Value normalizeGroups(Node &node, Value x) {
  GraphBuilder &graph = node.graph;
  bool isChannelsLast = node.getInt("channels_last");
  if (isChannelsLast)
    x = toChannelsFirst(graph, x);
  Dim channels = getShape(x)[1];
  Value y = buildGroupNorm(node, x, readGroupCount(node, "groups", channels), channels);
  if (int64_t activation = node.getInt("activation"); activation == 1)
    y = buildSwish(graph, y, 1);
  else if (activation != 0)
    refuse(DiagnosticCode::UnsupportedAttribute, "'activation' must be 0 or 1, but is {0}",
           activation);
  return graph.castBack(isChannelsLast ? toChannelsLast(graph, y) : y,
                        getElementType(node.getInput(0)));
}

Outputs convertGroupNorm(Node &node) {
  return normalizeGroups(node, widen(node.graph, readFloatsOfRank(node, 0, 4)));
}

Outputs convertSkipGroupNorm(Node &node) {
  GraphBuilder &graph = node.graph;
  if (!node.getInt("channels_last"))
    refuse(DiagnosticCode::UnsupportedAttribute, "'channels_last' must be 1 for this op");
  Value input = readFloatsOfRank(node, 0, 4), skip = node.getInput(3);
  if (getRank(skip) == 2)
    skip = graph.unsqueeze(graph.unsqueeze(skip, 1), 1);
  Value sum = addResidual(node, skip, 4);
  return {normalizeGroups(node, sum), graph.castBack(sum, getElementType(input))};
}

} // namespace

void registerFusedNormOps(OpRegistry &registry) {
  using Attribute = onnx::AttributeProto;
  auto declare = [](const char *name, StringRef inputs, StringRef outputs) -> onnx::OpSchema {
    return declareContribOp(name, inputs, outputs).Attr("epsilon", "", Attribute::FLOAT, 1e-12F);
  };
  constexpr StringLiteral skipOutputs = "output mean? inv_std_var? input_skip_bias_sum?";
  registry.add(declare("SkipLayerNormalization", "input skip gamma beta? bias?", skipOutputs),
               convertSkipNorm</*IsRms=*/false>);
  registry.add(declare("SkipSimplifiedLayerNormalization", "input skip gamma bias?", skipOutputs),
               convertSkipNorm</*IsRms=*/true>);
  // `mask_index_type` serves only ONNX Runtime's shape inference.
  registry.add(declare("EmbedLayerNormalization",
                       "input_ids segment_ids? word_embedding position_embedding "
                       "segment_embedding? gamma beta mask? position_ids?",
                       "output mask_index? embedding_sum?")
                   .Attr("mask_index_type", "", Attribute::INT, /*required=*/false),
               convertEmbedLayerNormalization);
  registry.add(declare("QEmbedLayerNormalization",
                       "input_ids segment_ids? word_embedding_quant position_embedding_quant "
                       "segment_embedding? gamma_quant beta_quant mask? word_embedding_scale "
                       "position_embedding_scale segment_embedding_scale? gamma_scale beta_scale "
                       "word_embedding_zero_point position_embedding_zero_point "
                       "segment_embedding_zero_point? gamma_zero_point beta_zero_point",
                       "layernorm_out mask_index_out"),
               convertQEmbedLayerNormalization);

  auto declareGrouped = [](const char *name, StringRef inputs,
                           StringRef outputs) -> onnx::OpSchema {
    return declareContribOp(name, inputs, outputs)
        .Attr("activation", "", Attribute::INT)
        .Attr("channels_last", "", Attribute::INT, int64_t(1))
        .Attr("epsilon", "", Attribute::FLOAT, 1e-5F)
        .Attr("groups", "", Attribute::INT);
  };
  registry.add(declareGrouped("GroupNorm", "X gamma beta", "Y"), convertGroupNorm);
  registry.add(declareGrouped("SkipGroupNorm", "X gamma beta skip bias?", "Y S?"),
               convertSkipGroupNorm);
}

} // namespace dropforge
