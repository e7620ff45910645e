// Converters for ONNX Runtime's GroupQueryAttention and RotaryEmbedding, which the model builder of
// onnxruntime-genai writes.
//
// Each example of a batch has its own length, so its new keys and values go to their own rows of
// the KV cache. That takes indices and masks. The only size that an input's value decides is
// `total_sequence_length`, which files compute from a shape.
//
// In nearly all runs no example is padded, and the past holds just the tokens so far. The usual
// variant assumes that, which makes the present a plain concatenation.

#include "dropforge/IR/Ops/Elementwise.h"
#include "lib/Onnx/Ops/Contrib/Inputs.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Normalization.h"
#include "lib/Onnx/Ops/Shared/AttentionBuilder.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"

namespace dropforge {
namespace {

enum GroupQueryInput : uint8_t {
  Query,
  Key,
  ValueInput,
  PastKey,
  PastValue,
  LastKeyPositions,
  TotalLength,
  Cosines,
  Sines,
  Positions,
  ScoreBias,
  Sinks,
  KeyScale,
  ValueScale,
  QueryNorm,
  KeyNorm,
  QueryLengths
};

/// Rotates `input` by the rows at `positions` of the tables, which are the inputs from `tables` on.
Value rotate(Node &node, Value input, size_t tables, Value positions, const Dim &rotated,
             bool isInterleaved) {
  auto lookUp = [&](size_t table) {
    Value angles = readFloatsOfRank(node, table, 2);
    node.facts.requireEqual(2 * getShape(angles)[1], rotated,
                            "the tables must have a column for each rotated pair");
    return lookUpRows(node.graph, angles, positions, "position");
  };
  Value cosines = lookUp(tables);
  return buildRotation(node, input, cosines, lookUp(tables + 1), rotated, isInterleaved);
}

Outputs convertRotaryEmbedding(Node &node) {
  constexpr size_t tables = 2;
  GraphBuilder &graph = node.graph;
  node.declareSettings(tables);
  refuseFlag(node, "is_packed_batching");
  if (readFloatOr(node, "scale", 1) != 1)
    refuse(DiagnosticCode::UnsupportedAttribute, "'scale' is not supported, and must be 1");
  Value input = node.getFloatInput(0, 3);
  Dim rotated = node.getFlag("rotary_embedding_dim")
                    ? readCount(node, "rotary_embedding_dim")
                    : 2 * getShape(readFloatsOfRank(node, tables, 2))[1];
  bool isSplit = getRank(input) == 4;
  if (!isSplit) {
    // Without `num_heads`, a head is as wide as the tables say.
    Dim hidden = getShape(input).back();
    bool canInfer = !node.getFlag("num_heads") && !node.getFlag("rotary_embedding_dim") &&
                    hidden.isStatic() && rotated.isStatic() && rotated != 0;
    int64_t heads =
        canInfer ? floorDiv(hidden, rotated).getConstantTerm() : readCount(node, "num_heads");
    input = splitHeads(node, input, heads, quote(node.getInputName(0)));
  }
  Shape shape = getShape(input);
  Value positions = node.getIndexInput(1);
  if (getRank(positions) < 2)
    positions = graph.add(graph.iota(shape[2], 0),
                          node.asScalar(positions, "a 'position_ids' that is no matrix"));
  Value result = rotate(node, input, tables, positions, rotated, node.getFlag("interleaved"));
  return isSplit ? result : mergeHeads(graph, result);
}

/// Converts one GroupQueryAttention node.
class GroupQueryAttention {
public:
  explicit GroupQueryAttention(Node &node) : node(node), graph(node.graph) {}

  Outputs convert() {
    refuseUnsupported();
    readHeads();
    isUnpadded = assumeNoPadding();
    if (!isUnpadded)
      readLengths();
    if (node.hasInput(QueryNorm) || node.hasInput(KeyNorm)) {
      attention.queries = normalize(attention.queries, QueryNorm, "q_norm_epsilon");
      attention.keys = normalize(attention.keys, KeyNorm, "k_norm_epsilon");
    }
    if (node.getFlag("do_rotary"))
      rotateQueriesAndKeys();
    Value keys = updateCache(PastKey, attention.keys);
    Value values = updateCache(PastValue, attention.values);
    attention.keys = graph.narrow(keys, 2, 0, total);
    attention.values = graph.narrow(values, 2, 0, total);
    readScoreSettings();
    AttentionResults results = buildAttention(node, attention);
    return {mergeHeads(graph, results.output), keys, values, chooseScores(results)};
  }

private:
  void refuseUnsupported() const {
    if (node.getFlag("sliding_window_cache"))
      refuse(DiagnosticCode::UnsupportedAttribute,
             "'sliding_window_cache' is not supported; onnxruntime-genai's builder omits it with "
             "windowed_kv_cache=false");
    for (StringRef name : {"k_quant_type", "v_quant_type"})
      if (node.hasAttribute(name) && node.getString(name) != "NONE")
        refuse(DiagnosticCode::UnsupportedAttribute,
               "a quantised KV cache is not supported, so '{0}' must be NONE", name);
    refuseFlag(node, "kv_cache_bit_width");
    refuseInput(node, KeyScale, "k_scale");
    refuseInput(node, ValueScale, "v_scale");
    if (node.hasInput(PastKey) != node.hasInput(PastValue))
      refuse("'past_key' and 'past_value' must be given together");
  }

  void readHeads() {
    int64_t heads = readCount(node, "num_heads"), groups = readCount(node, "kv_num_heads");
    auto read = [&](size_t position, int64_t count) {
      Value input = node.getFloatInput(position);
      return splitHeads(node, input, count, quote(node.getInputName(position)));
    };
    if (!node.hasInput(Key) && !node.hasInput(ValueInput)) {
      Value packed = read(Query, heads + 2 * groups);
      attention = {graph.narrow(packed, 1, 0, heads), graph.narrow(packed, 1, heads, groups),
                   graph.narrow(packed, 1, heads + groups, groups)};
    } else {
      attention = {read(Query, heads), read(Key, groups), read(ValueInput, groups)};
    }
    Shape shape = getShape(attention.queries);
    batch = shape[0];
    length = shape[2];
    // A layer that shares another's KV cache has no keys of its own.
    shape[1] = groups;
    if (getShape(attention.keys)[2] == 0 && node.hasInput(PastKey))
      shape[2] = 0;
    for (Value *part : {&attention.keys, &attention.values}) {
      requireSameElementType({attention.queries, *part});
      *part = node.requireShape(*part, shape, "the queries, keys and values must match");
    }
  }

  /// Reads a vector of one integer for each example. Files also give it as a column.
  Value readForEachExample(size_t position) const {
    Value numbers = node.getIndexInput(position);
    return node.requireShape(graph.reshape(numbers, getElementCount(numbers)), batch,
                             quote(node.getInputName(position)) + " must match the batch");
  }

  /// Whether this variant serves only runs in which each example's keys are all of the past, and
  /// then one for each query.
  bool assumeNoPadding() {
    if (node.hasInput(QueryLengths) || getShape(attention.keys)[2] != length ||
        !node.facts.variant.hasFallback)
      return false;
    Dim past = 0;
    if (node.hasInput(PastKey)) {
      constexpr StringLiteral rule = "the past must hold just the tokens so far";
      auto getLength = [&](size_t position) {
        return getShape(node.getFloatInput(position, 4))[2];
      };
      past = getLength(PastKey);
      // A past of static length is nearly always a buffer of the greatest length.
      if (past.isStatic() && past != 0 && node.getDimInput(TotalLength) != past + length)
        return false;
      if (!node.facts.speculateEqual(getLength(PastValue), past, rule) ||
          !node.facts.speculateEqual(node.getDimInput(TotalLength), past + length, rule))
        return false;
    }
    total = past + length;
    readForEachExample(LastKeyPositions);
    pastCounts = graph.size(past, graph.builder.getI64Type());
    return node.facts.speculateElements(node.getInput(LastKeyPositions), total - 1,
                                        "no example may be padded");
  }

  void readLengths() {
    // Without a past, all keys are new, and the size needs no value from the run.
    total = length;
    if (node.hasInput(PastKey))
      total = node.facts.requireSize(node.getDimInput(TotalLength),
                                     "'total_sequence_length' must not be negative");
    Value last = readForEachExample(LastKeyPositions);
    last = graph.create<CheckOp>(last, graph.isIndex(last, total),
                                 "'seqlens_k' must be less than the total length, and not "
                                 "negative, but has {}");
    attention.keyCounts = graph.add(last, 1);
    Value added = graph.min(attention.keyCounts, graph.splatSize(length, last));
    if (node.hasInput(QueryLengths)) {
      Value given = readForEachExample(QueryLengths);
      Value fits = graph.both(graph.compare(Predicate::Le, graph.splat(0, given), given),
                              graph.compare(Predicate::Le, given, added));
      added = graph.create<CheckOp>(
          given, fits, "'query_seqlens' must fit the queries and the keys, but has {}");
    }
    pastCounts = graph.sub(attention.keyCounts, added);
  }

  Value normalize(Value heads, size_t gain, StringRef epsilon) const {
    Value x = graph.cast(heads, widenHalf(getElementType(heads)));
    Value factor =
        buildInverseRms(graph, x, 3, readFloatOr(node, epsilon, node.getFloat("qk_norm_epsilon")));
    return graph.castBack(graph.mul(graph.mul(x, factor), readRow(node, gain, x)),
                          getElementType(heads));
  }

  /// `[batch, length]`: the position of each query.
  Value findPositions() const {
    Value steps = graph.iota({batch, length}, 1);
    if (!node.hasInput(Positions) && isUnpadded)
      return graph.add(steps, pastCounts);
    if (!node.hasInput(Positions))
      // Padding takes the last real position, which is sure to be in the tables.
      return graph.min(graph.add(steps, graph.unsqueeze(pastCounts, 1)),
                       graph.unsqueeze(graph.add(attention.keyCounts, -1), 1));
    Value given = node.requireShape(node.getIndexInput(Positions), {batch, length},
                                    "'position_ids' must match the queries");
    // In a prompt with no past, ONNX Runtime counts up from the first position of the first
    // example.
    Value first = graph.gather(graph.flattenFrom(given, 0), graph.splat(0, given), 0);
    Value isPrompt = graph.compare(Predicate::Eq, graph.splatSize(total - length, given), 0);
    return graph.select(isPrompt, graph.add(steps, first), given);
  }

  void rotateQueriesAndKeys() {
    node.declareSettings(Cosines, 2);
    Dim rotated = 2 * getShape(readFloatsOfRank(node, Cosines, 2))[1];
    Value positions = findPositions();
    for (Value *part : {&attention.queries, &attention.keys})
      if (getShape(*part)[2] == length)
        *part =
            rotate(node, *part, Cosines, positions, rotated, node.getFlag("rotary_interleaved"));
  }

  /// Returns the present KV cache: each example's rows of the past, then its `added` rows, then
  /// zeros. A past that is longer than the total is a buffer of the greatest length, and keeps it.
  Value updateCache(size_t position, Value added) const {
    if (!node.hasInput(position))
      return added;
    Value past = matchPast(node, node.getFloatInput(position, 4), added);
    if (isUnpadded) {
      Shape shape = getShape(past);
      shape[2] = total - length;
      return graph.concat({graph.rebind(past, shape), added}, 2);
    }
    Dim capacity = getShape(past)[2];
    Value kept = getShape(added)[2] == length ? pastCounts : attention.keyCounts;
    kept = graph.create<CheckOp>(kept, graph.isIndex(kept, capacity + 1),
                                 "the past is too short for {} tokens");
    past = graph.padAxis(past, 2, 0, node.facts.max(total, capacity) - capacity);
    Value isKept = graph.compare(Predicate::Lt, graph.iota(getShape(past), 2),
                                 graph.reshape(kept, {batch, 1, 1, 1}));
    Shape rows(ArrayRef(getShape(added)).drop_back());
    Value targets = graph.add(graph.iota(rows, 2), graph.reshape(kept, {batch, 1, 1}));
    return graph.scatter(ScatterKind::Set, added, graph.keepWhere(isKept, past),
                         {graph.iota(rows, 0), graph.iota(rows, 1), targets}, 0);
  }

  void readScoreSettings() {
    Shape shape = attention.getScoresShape();
    attention.scale = readAttentionScale(node);
    attention.softcap = std::max(readFloatOr(node, "softcap", 0), 0.0);
    if (node.getInt("causal"))
      attention.causalOffset = pastCounts;
    if (node.getInt("local_window_size") != -1) {
      attention.window = readCount(node, "local_window_size");
      if (!attention.causalOffset)
        refuse(DiagnosticCode::UnsupportedAttribute, "'local_window_size' needs 'causal' to be 1");
    }
    if (node.hasInput(ScoreBias))
      attention.biases.push_back(readAttentionBias(node, ScoreBias, shape));
    if (node.hasInput(Sinks))
      attention.sinks = node.requireShape(node.getFloatInput(Sinks), shape[1],
                                          "'head_sink' must have one number for each head");
    else if (node.getInt("smooth_softmax") == 1)
      attention.sinks = graph.filled(0, shape[1], getElementType(attention.queries));
  }

  /// The output `output_qk`, or null if the node does not ask for it.
  Value chooseScores(const AttentionResults &results) const {
    int64_t stage = node.getInt("qk_output");
    if (stage < 0 || stage > 2 || (stage != 0) != node.hasOutput(3))
      refuse(DiagnosticCode::UnsupportedAttribute,
             "'qk_output' must be 1 or 2 with the output 'output_qk', and 0 without, but is {0}",
             stage);
    if (stage == 0)
      return nullptr;
    Value scores = results.weights;
    if (stage == 1)
      scores =
          graph.keepWhere(graph.compare(Predicate::Ne, results.masked, -HUGE_VAL), results.masked);
    return graph.cast(scores, getElementType(results.output));
  }

  Node &node;
  GraphBuilder &graph;
  Attention attention;
  /// The numbers of examples, of queries, and of keys, padding included.
  Dim batch, length, total;
  bool isUnpadded = false;
  /// `[batch]`: how many tokens came before each example's first query. If no example is padded, it
  /// is one scalar for all.
  Value pastCounts;
};

Outputs convertGroupQueryAttention(Node &node) { return GroupQueryAttention(node).convert(); }

} // namespace

void registerGroupQueryAttentionOps(OpRegistry &registry) {
  using Attribute = onnx::AttributeProto;
  constexpr bool optional = false;
  constexpr int64_t off = 0, on = 1, unused = -1;
  registry.add(declareContribOp("GroupQueryAttention",
                                "query key? value? past_key? past_value? seqlens_k "
                                "total_sequence_length cos_cache? sin_cache? position_ids? "
                                "attention_bias? head_sink? k_scale? v_scale? q_norm_weight? "
                                "k_norm_weight? query_seqlens?",
                                "output present_key? present_value? output_qk?")
                   .Attr("causal", "", Attribute::INT, on)
                   .Attr("do_rotary", "", Attribute::INT, off)
                   .Attr("k_norm_epsilon", "", Attribute::FLOAT, optional)
                   .Attr("k_quant_type", "", Attribute::STRING, optional)
                   .Attr("kv_cache_bit_width", "", Attribute::INT, optional)
                   .Attr("kv_num_heads", "", Attribute::INT)
                   .Attr("local_window_size", "", Attribute::INT, unused)
                   .Attr("num_heads", "", Attribute::INT)
                   .Attr("q_norm_epsilon", "", Attribute::FLOAT, optional)
                   .Attr("qk_norm_epsilon", "", Attribute::FLOAT, 1e-6F)
                   .Attr("qk_output", "", Attribute::INT, off)
                   .Attr("rotary_interleaved", "", Attribute::INT, off)
                   .Attr("scale", "", Attribute::FLOAT, optional)
                   .Attr("sliding_window_cache", "", Attribute::INT, off)
                   .Attr("smooth_softmax", "", Attribute::INT, unused)
                   .Attr("softcap", "", Attribute::FLOAT, optional)
                   .Attr("v_quant_type", "", Attribute::STRING, optional),
               convertGroupQueryAttention);
  registry.add(declareContribOp("RotaryEmbedding", "input position_ids cos_cache sin_cache")
                   .Attr("interleaved", "", Attribute::INT, off)
                   .Attr("is_packed_batching", "", Attribute::INT, off)
                   .Attr("num_heads", "", Attribute::INT, off)
                   .Attr("rotary_embedding_dim", "", Attribute::INT, off)
                   .Attr("scale", "", Attribute::FLOAT, optional),
               convertRotaryEmbedding);
}

} // namespace dropforge
