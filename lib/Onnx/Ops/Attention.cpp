// Converters for ONNX's Attention and RotaryEmbedding.

#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/AttentionBuilder.h"

namespace dropforge {
namespace {

/// Returns the input at `position` as `[batch, heads, length, headSize]`. An input of the form
/// `[batch, length, heads * headSize]` is split into as many heads as `attribute` says.
Value readHeads(Node &node, size_t position, StringRef attribute) {
  Value input = node.getFloatInput(position, 3);
  if (getRank(input) == 4)
    return input;
  return splitHeads(node, input, node.getInt(attribute), quote(node.getInputName(position)));
}

/// Gives `result` the form of the node's first input.
Value restoreHeads(Node &node, Value result) {
  return getRank(node.getInput(0)) == 3 ? mergeHeads(node.graph, result) : result;
}

/// Reads `attn_mask`, `nonpad_kv_seqlen` and `is_causal`.
void readMasks(Node &node, Attention &attention) {
  GraphBuilder &graph = node.graph;
  Shape shape = attention.getScoresShape();
  if (node.hasInput(3)) {
    Value mask = node.getInputOfRank(3, 1);
    // From opset 24 on, the mask may be shorter than the keys. The keys past its end are masked.
    if (Dim covered = getShape(mask).back();
        covered != 1 && covered != shape[3] && node.getVersion() >= 24) {
      node.facts.requireLessOrEqual(covered, shape[3], "the mask must not be longer than the keys");
      mask = graph.padAxis(mask, getRank(mask) - 1, 0, shape[3] - covered);
      attention.masks.push_back(graph.isIndex(graph.iota(shape, 3), covered));
    }
    (isBool(mask.getType()) ? attention.masks : attention.biases).push_back(mask);
  }
  if (node.hasInput(6))
    attention.keyCounts =
        node.requireShape(node.getIndexInput(6), shape[0], "each example must have one length");
  attention.zeroesEmptyRows = node.hasInput(3) || node.hasInput(6);
  if (!node.getInt("is_causal"))
    return;
  // The queries follow the past, or else are the last of each example's keys.
  if (attention.keyCounts && !node.hasInput(4))
    attention.causalOffset =
        graph.sub(attention.keyCounts, graph.splatSize(shape[2], attention.keyCounts));
  else
    attention.causalOffset = graph.size(node.hasInput(4) ? getShape(node.getInput(4))[2] : 0,
                                        graph.builder.getI64Type());
}

Outputs convertAttention(Node &node) {
  Attention attention = {readHeads(node, 0, "q_num_heads"),
                         appendToPast(node, 4, readHeads(node, 1, "kv_num_heads")),
                         appendToPast(node, 5, readHeads(node, 2, "kv_num_heads"))};
  if (node.hasAttribute("scale"))
    attention.scale = node.getFloat("scale");
  attention.softcap = node.getFloat("softcap");
  readMasks(node, attention);
  auto [output, scaled, masked, weights] = buildAttention(node, attention);
  // The optional fourth output is the score matrix at one of these stages.
  std::array stages = {scaled, maskScores(node, attention, scaled), masked, weights};
  size_t stage = node.getInt("qk_matmul_output_mode");
  if (stage >= stages.size())
    refuse(DiagnosticCode::UnsupportedAttribute,
           "'qk_matmul_output_mode' must be in [0, 3], but is {0}", int64_t(stage));
  return {restoreHeads(node, output), attention.keys, attention.values,
          node.graph.cast(stages[stage], getElementType(output))};
}

Outputs convertRotaryEmbedding(Node &node) {
  Value input = readHeads(node, 0, "num_heads");
  auto readTable = [&](size_t position) {
    Value table = node.getFloatInput(position, 2);
    return node.hasInput(3) ? node.graph.gather(table, node.getIndexInput(3), 0) : table;
  };
  Value cosines = readTable(1), sines = readTable(2);
  Dim rotated = node.getInt("rotary_embedding_dim") ? node.getInt("rotary_embedding_dim")
                                                    : getShape(input)[3];
  return restoreHeads(
      node, buildRotation(node, input, cosines, sines, rotated, node.getFlag("interleaved")));
}

} // namespace

void registerAttentionOps(OpRegistry &registry) {
  constexpr OpRegistry::Entry ops[] = {
      {"Attention", convertAttention},
      {"RotaryEmbedding", convertRotaryEmbedding},
  };
  registry.add(onnxDomain, ops);
}

} // namespace dropforge
