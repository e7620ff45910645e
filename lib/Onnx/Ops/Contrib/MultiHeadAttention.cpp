// Converters for ONNX Runtime's Attention, QAttention and MultiHeadAttention, which its transformer
// optimiser writes. The first two also project their input to the queries, keys and values.

#include "lib/Onnx/Ops/Contrib/Inputs.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Quantized/Parameters.h"
#include "lib/Onnx/Ops/Shared/AttentionBuilder.h"
#include "lib/Onnx/Ops/Shared/BroadcastMatMul.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"

namespace dropforge {
namespace {

/// Returns `[batch, keys]`: whether each key lies in its example's range. `bounds` has the end of
/// each range. The starts follow if it has twice as many elements as the batch. With
/// `3 * batch + 2`, the rest are offsets that only ONNX Runtime's GPU kernels need.
Value expandBounds(Node &node, Value bounds, const Dim &batch, const Dim &keys) {
  GraphBuilder &graph = node.graph;
  Dim length = getShape(bounds)[0];
  auto distanceTo = [&](const Dim &size) { return max(length - size, size - length); };
  Dim withStarts = 2 * batch;
  if (!llvm::is_contained({batch, withStarts, 3 * batch + 2}, length))
    node.facts.requireLessOrEqual(
        min(min(distanceTo(batch), distanceTo(withStarts)), distanceTo(3 * batch + 2)), 0,
        "a mask with one axis must have 1 or 2 numbers for each example, or 3 and then 2 more");
  Value positions = graph.iota({batch, keys}, 1);
  auto take = [&](const Dim &first) {
    return graph.broadcast(graph.unsqueeze(graph.narrow(bounds, 0, first, batch), 1),
                           {batch, keys});
  };
  Value isBeforeEnd = graph.compare(Predicate::Lt, positions, take(0));
  if (length == batch)
    return isBeforeEnd;
  // A symbolic length may leave the form open until the run. Without starts, this factor is 0.
  Dim hasStarts = 1 - min(distanceTo(withStarts), 1);
  Value starts = graph.mul(take(length - batch), graph.splatSize(hasStarts, positions));
  return graph.both(isBeforeEnd, graph.compare(Predicate::Le, starts, positions));
}

/// Reads the padding mask at `position` as a bias for scores of `shape`. The bias is finite, so an
/// example that is all padding gives numbers, and not NaN.
Value readPaddingBias(Node &node, size_t position, ArrayRef<Dim> shape) {
  constexpr double defaultFilterValue = -10000;
  GraphBuilder &graph = node.graph;
  Value mask = node.getIndexInput(position);
  int64_t rank = getRank(mask);
  if (rank < 1 || rank > 3)
    refuse(DiagnosticCode::UnsupportedFeature,
           "the mask {0} must have 1 to 3 axes, but has shape {1}",
           quote(node.getInputName(position)), toString(getShape(mask)));
  Value isKept = rank == 1 ? expandBounds(node, mask, shape[0], shape[3])
                           : graph.compare(Predicate::Lt, graph.splat(0, mask), mask);
  if (rank < 3)
    isKept = graph.unsqueeze(isKept, 1);
  isKept = graph.unsqueeze(isKept, 1);
  Value zeros = graph.filled(0, getShape(isKept), graph.builder.getF32Type());
  return graph.select(
      isKept, zeros,
      graph.splat(readFloatOr(node, "mask_filter_value", defaultFilterValue), zeros));
}

/// Lets each query see the `past` keys, and the new ones up to its own position.
void makeCausal(GraphBuilder &graph, Attention &attention, const Dim &past) {
  Shape shape(ArrayRef(attention.getScoresShape()).drop_front(2));
  Value offset = graph.size(past, graph.builder.getI64Type());
  if (past + shape[0] == shape[1]) {
    attention.causalOffset = offset;
    return;
  }
  // ONNX Runtime shows the last query all keys, even if more of them are new than there are
  // queries. A decoder that passes its whole KV cache as the keys relies on that.
  Value queries = graph.iota(shape, 0);
  Value isLast = graph.compare(Predicate::Eq, queries, graph.splatSize(shape[0] - 1, queries));
  Value isEarlier = graph.compare(Predicate::Le, graph.iota(shape, 1), graph.add(queries, offset));
  attention.masks.push_back(graph.binary(BinaryKind::Or, isLast, isEarlier));
}

/// Builds the attention with the node's attributes and masks. `past` of the keys are from the KV
/// cache. The output has its heads merged.
AttentionResults attend(Node &node, Attention attention, const Dim &past, size_t maskPosition,
                        std::optional<size_t> biasPosition) {
  Shape shape = attention.getScoresShape();
  attention.scale = readAttentionScale(node);
  if (node.hasInput(maskPosition))
    attention.biases.push_back(readPaddingBias(node, maskPosition, shape));
  if (biasPosition && node.hasInput(*biasPosition))
    attention.biases.push_back(readAttentionBias(node, *biasPosition, shape));
  if (node.getFlag("unidirectional"))
    makeCausal(node.graph, attention, past);
  AttentionResults results = buildAttention(node, attention);
  results.output = mergeHeads(node.graph, results.output);
  return results;
}

/// The hidden sizes of the queries, the keys and the values, which add up to `total`.
Shape readHiddenSizes(Node &node, const Dim &total) {
  if (!node.hasAttribute("qkv_hidden_sizes")) {
    if (mod(total, 3) != 0)
      refuse("the weights must have a multiple of 3 columns, but have {0}", total.str());
    return Shape(3, floorDiv(total, 3));
  }
  SmallVector<int64_t> sizes = node.getInts("qkv_hidden_sizes");
  if (sizes.size() != 3 ||
      llvm::any_of(sizes, [](int64_t size) { return size < 1 || size > INT32_MAX; }))
    refuse(DiagnosticCode::UnsupportedAttribute, "'qkv_hidden_sizes' must be 3 positive sizes");
  node.facts.requireEqual(llvm::sum_of(sizes), total,
                          "'qkv_hidden_sizes' must add up to the weights' columns");
  return llvm::to_vector_of<Dim, 4>(sizes);
}

/// Self-attention of `projected`, which has the queries, keys and values side by side. The KV cache
/// has the keys and the values stacked on a first axis.
Outputs attendToProjection(Node &node, Value projected, size_t maskPosition, size_t pastPosition,
                           std::optional<size_t> biasPosition) {
  GraphBuilder &graph = node.graph;
  refuseFlag(node, "do_rotary");
  refuseFlag(node, "past_present_share_buffer");
  SmallVector<Value> parts;
  Dim start = 0, past = 0;
  for (const Dim &size : readHiddenSizes(node, getShape(projected)[2])) {
    parts.push_back(splitHeads(node, graph.narrow(projected, 2, start, size),
                               readCount(node, "num_heads"), "a projection"));
    start = start + size;
  }
  if (node.hasInput(pastPosition)) {
    Value cache = readFloatsOfRank(node, pastPosition, 5);
    Shape shape = getShape(cache);
    shape[0] = 2;
    past = shape[3];
    cache = node.requireShape(cache, shape, "the past must stack keys and values");
    for (auto [half, part] : llvm::enumerate(MutableArrayRef(parts).drop_front()))
      part = graph.concat({matchPast(node, graph.pick(cache, 0, int64_t(half)), part), part}, 2);
  }
  Value output =
      attend(node, {parts[0], parts[1], parts[2]}, past, maskPosition, biasPosition).output;
  if (!node.hasOutput(1))
    return output;
  Value values = node.requireShape(parts[2], getShape(parts[1]),
                                   "the keys and values of the present must have one size");
  return {output, graph.concat({graph.unsqueeze(parts[1], 0), graph.unsqueeze(values, 0)}, 0)};
}

Outputs convertAttention(Node &node) {
  enum : uint8_t { Input, Weights, Bias, Mask, Past, ScoreBias, PastLength };
  refuseInput(node, PastLength, "past_sequence_length");
  Value input = readFloatsOfRank(node, Input, 3);
  Value projected = buildMatMul(node, input, readFloatsOfRank(node, Weights, 2));
  return attendToProjection(node, addBias(node, projected, Bias), Mask, Past, ScoreBias);
}

Outputs convertQAttention(Node &node) {
  enum : uint8_t { Input, Weights, Bias, Scale, WeightScale, Mask, Zero, WeightZero, Past };
  GraphBuilder &graph = node.graph;
  node.declareSettings(0);
  readOfRank(node, Input, 3);
  Shape matrix = getShape(readOfRank(node, Weights, 2));
  Type type = getElementType(node.getFloatInput(Bias));
  auto read = [&](size_t position, size_t scale, size_t zero, const Granularity &granularity) {
    Value codes = readBytes(node, position);
    Value scales = graph.cast(readScale(node, scale, granularity), graph.builder.getF32Type());
    return std::pair(
        codes, Quantization{scales, readZeroPoint(node, zero, getElementType(codes), granularity)});
  };
  auto [input, ofInput] = read(Input, Scale, Zero, Granularity::perTensor());
  auto [weights, ofWeights] = read(Weights, WeightScale, WeightZero, {{1, matrix[1]}, 1});
  Value projected = buildMatMul(node, input, weights, [&](Value lhs, Value rhs) {
    return multiplyQuantized(graph, lhs, ofInput, rhs, ofWeights);
  });
  return attendToProjection(node, graph.castBack(addBias(node, projected, Bias), type), Mask, Past,
                            std::nullopt);
}

/// Reads the first three inputs of a MultiHeadAttention, in any of their forms.
SmallVector<Value> readQueriesKeysAndValues(Node &node) {
  GraphBuilder &graph = node.graph;
  int64_t heads = readCount(node, "num_heads");
  SmallVector<Value> parts;
  size_t position = 0;
  for (; parts.size() < 3; ++position) {
    Value input = node.getFloatInput(position, 3);
    Shape shape = getShape(input);
    std::string name = quote(node.getInputName(position));
    if (shape.size() == 5) {
      // `[batch, length, heads, count, headSize]` packs this input with those that follow it.
      int64_t count = 3 - int64_t(position);
      input = node.requireShape(input, {shape[0], shape[1], heads, count, shape[4]},
                                name + " must pack the heads of " + std::to_string(count));
      for (int64_t part : llvm::seq(count))
        parts.push_back(graph.moveAxis(graph.pick(input, 3, part), 2, 1));
    } else if (shape.size() == 4 && position > 0) {
      parts.push_back(node.requireShape(input, {shape[0], heads, shape[2], shape[3]},
                                        name + " must have 'num_heads' heads"));
    } else {
      parts.push_back(splitHeads(node, input, heads, name));
    }
  }
  for (; position < 3; ++position)
    if (node.hasInput(position))
      refuse("{0} must be omitted, since the input before it is packed",
             quote(node.getInputName(position)));
  requireSameElementType(parts);
  return parts;
}

/// Adds the bias at `position`, which has those of the three `parts` one after the other.
void addProjectionBias(Node &node, size_t position, MutableArrayRef<Value> parts) {
  GraphBuilder &graph = node.graph;
  Shape starts = {0};
  for (Value part : parts)
    starts.push_back(starts.back() + getShape(part)[1] * getShape(part)[3]);
  requireSameElementType({parts[0], node.getInput(position)});
  Value bias = node.requireShape(node.getInput(position), starts.back(),
                                 "the bias must match the queries, keys and values");
  // Keys and values that come split into heads are from a cache, and already have their bias.
  bool isCached = node.hasInput(1) && getRank(node.getInput(1)) == 4;
  for (auto [part, start] : llvm::zip(parts.take_front(isCached ? 1 : 3), starts)) {
    Shape shape = getShape(part);
    part = graph.add(part, graph.reshape(graph.narrow(bias, 0, start, shape[1] * shape[3]),
                                         {shape[1], 1, shape[3]}));
  }
}

Outputs convertMultiHeadAttention(Node &node) {
  enum : uint8_t { Bias = 3, Mask, ScoreBias, PastKeys, PastValues, PastLength, Indirection };
  refuseInput(node, PastLength, "past_sequence_length");
  refuseInput(node, Indirection, "cache_indirection");
  if (node.hasInput(PastKeys) != node.hasInput(PastValues))
    refuse("'past_key' and 'past_value' must be given together");
  SmallVector<Value> parts = readQueriesKeysAndValues(node);
  if (node.hasInput(Bias))
    addProjectionBias(node, Bias, parts);
  Value keys = appendToPast(node, PastKeys, parts[1]);
  Value values = appendToPast(node, PastValues, parts[2]);
  Dim past = getShape(keys)[2] - getShape(parts[1])[2];
  AttentionResults results = attend(node, {parts[0], keys, values}, past, Mask, ScoreBias);
  return {results.output, keys, values, node.graph.cast(results.masked, getElementType(keys))};
}

} // namespace

void registerMultiHeadAttentionOps(OpRegistry &registry) {
  using Attribute = onnx::AttributeProto;
  constexpr bool optional = false;
  auto declare = [](const char *name, StringRef inputs, StringRef outputs) -> onnx::OpSchema {
    return declareContribOp(name, inputs, outputs)
        .Attr("mask_filter_value", "", Attribute::FLOAT, optional)
        .Attr("num_heads", "", Attribute::INT)
        .Attr("scale", "", Attribute::FLOAT, optional)
        .Attr("unidirectional", "", Attribute::INT, optional);
  };
  auto declareProjecting = [&](const char *name, StringRef inputs) -> onnx::OpSchema {
    return declare(name, inputs, "output present?")
        .Attr("do_rotary", "", Attribute::INT, optional)
        .Attr("past_present_share_buffer", "", Attribute::INT, optional);
  };
  registry.add(declareProjecting("Attention", "input weights bias? mask_index? past? "
                                              "attention_bias? past_sequence_length?")
                   .Attr("qkv_hidden_sizes", "", Attribute::INTS, optional)
                   .Attr("rotary_embedding_dim", "", Attribute::INT, optional),
               convertAttention);
  registry.add(declareProjecting("QAttention",
                                 "input weight bias input_scale weight_scale mask_index? "
                                 "input_zero_point? weight_zero_point? past?"),
               convertQAttention);
  registry.add(declare("MultiHeadAttention",
                       "query key? value? bias? key_padding_mask? attention_bias? past_key? "
                       "past_value? past_sequence_length? cache_indirection?",
                       "output present_key? present_value? qk?"),
               convertMultiHeadAttention);
}

} // namespace dropforge
