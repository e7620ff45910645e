// Scaled dot-product attention and rotary embeddings, which ONNX's ops and ONNX Runtime's share.
// Both expand to the matmuls, softmax and elementwise ops that an exporter would write.
//
// Queries, keys and values are `[batch, heads, length, headSize]`, and the scores are
// `[batch, heads, queries, keys]`.

#ifndef DROPFORGE_LIB_ONNX_OPS_SHARED_ATTENTIONBUILDER_H
#define DROPFORGE_LIB_ONNX_OPS_SHARED_ATTENTIONBUILDER_H

#include "lib/Onnx/Node.h"

namespace dropforge {

/// Splits `[batch, length, heads * headSize]` into heads. `what` names the input in a message.
Value splitHeads(Node &node, Value input, int64_t heads, StringRef what);
/// The inverse of `splitHeads`.
Value mergeHeads(GraphBuilder &graph, Value input);
/// Requires the KV cache `past` to differ from the new keys or values only in its length.
Value matchPast(Node &node, Value past, Value present);
/// Appends the keys or values `present` to the KV cache at `pastPosition`, if the node has one.
Value appendToPast(Node &node, size_t pastPosition, Value present);

/// One attention. A `Value` that is null turns its feature off.
struct Attention {
  Shape getScoresShape() const;

  /// The keys and the values may have fewer heads, each of which serves a group of query heads.
  Value queries, keys, values;
  /// The factor of the scores. The default is `1 / sqrt(headSize)`.
  std::optional<double> scale = std::nullopt;
  /// If not 0, the scores become `softcap * tanh(scores / softcap)`.
  double softcap = 0;
  /// Floats that are added to the capped scores, to whose shape they broadcast.
  SmallVector<Value> biases = {};
  /// Booleans that broadcast to the scores, and are false where a query must not see a key.
  SmallVector<Value> masks = {};
  /// `[batch]` of `i64`: how many keys of each example are not padding.
  Value keyCounts = nullptr;
  /// Makes the attention causal. It is the position of the first query among the keys, as `i64`:
  /// a scalar, or `[batch]`.
  Value causalOffset = nullptr;
  /// If not 0, a causal query sees only this many keys, its own included.
  int64_t window = 0;
  /// `[heads]`: for each head, one more logit in the softmax, which has no value to weigh.
  Value sinks = nullptr;
  /// Whether a query that sees no key gives zeros, and not NaN or the mean of the values.
  bool zeroesEmptyRows = false;
};

/// What `buildAttention` computes. The stages of the scores are float32 for half-precision inputs.
struct AttentionResults {
  /// In the type of the queries.
  Value output;
  /// The scores after scaling, before the softmax, and after it.
  Value scaled, masked, weights;
};

AttentionResults buildAttention(Node &node, const Attention &attention);
/// Adds the biases to `scores`, and gives minus infinity to each key that a query must not see.
Value maskScores(Node &node, const Attention &attention, Value scores);

/// Rotates the first `rotated` elements of each head of `input` in pairs, which are neighbours if
/// `isInterleaved`, and otherwise half of `rotated` apart. The tables broadcast to `[batch, length,
/// pairs]`, and may have more columns than that.
Value buildRotation(Node &node, Value input, Value cosines, Value sines, const Dim &rotated,
                    bool isInterleaved);

} // namespace dropforge

#endif
