// Builds an RNN, GRU or LSTM layer as a `df.scan` over ordinary ops.
//
// The input's matmul does not depend on the state, so it is done for all steps at once, before the
// scan. The scan's body multiplies only the previous state, and applies the gates. Since it holds
// ordinary ops, every variant of a layer gets fused kernels and a gradient with no code of its own.
//
// `--df-expand-recurrent` uses this for a `df.recurrent`, and the ONNX importer for the variants
// that `df.recurrent` cannot express.

#ifndef DROPFORGE_IR_RECURRENTSCAN_H
#define DROPFORGE_IR_RECURRENTSCAN_H

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/RecurrentEnums.h"

#include <functional>

namespace dropforge {

/// How many gates a cell has. Each takes `hidden` rows of the weights.
int64_t getGateCount(Cell cell);
/// How many states a cell carries from step to step: the hidden state, and an LSTM's cell state.
int64_t getStateCount(Cell cell);
/// A cell's standard activations: an RNN's one, or that of the gates and that of the candidate,
/// followed in an LSTM by that of the output.
SmallVector<UnaryKind> getStandardActivations(Cell cell);

/// A recurrent layer. Its tensors and the order of its gates are ONNX's. The fields from
/// `reverse` on select variants of the standard layer.
struct RecurrentLayer {
  using Activation = std::function<Value(Value)>;

  Cell cell;
  Value input;                ///< `[steps, batch, features]`
  Value weights;              ///< `[directions, gates*hidden, features]`
  Value recurrence;           ///< `[directions, gates*hidden, hidden]`
  Value biases;               ///< `[directions, 2*gates*hidden]`: the input's, then the state's.
  SmallVector<Value> initial; ///< `[directions, batch, hidden]` for each state.

  /// Whether a layer of one direction runs from the last step to the first. A second direction
  /// always does.
  bool reverse = false;
  /// Replacements for the standard activations, for one direction after the other.
  SmallVector<Activation> activations = {};
  /// A bound on the magnitude of each gate before its activation.
  std::optional<double> clip = std::nullopt;
  /// `[steps, batch, 1]`: whether each example's sequence has that step. At any other step the
  /// example keeps its states, and its output is 0. Null if all sequences have all steps.
  Value activeSteps = nullptr;
  /// For a GRU: whether the reset gate applies to the state before its matmul, and not after.
  bool resetsBeforeMatMul = false;
  /// For an LSTM: `[directions, 3*hidden]`, the weights of the cell state in the gates, or null.
  Value peepholes = nullptr;
  /// For an LSTM: whether the forget gate is one minus the input gate.
  bool couplesInputAndForget = false;
  /// For an LSTM: multiplies its input or its hidden state by that direction's weights, in place of
  /// a float matmul.
  std::function<Value(Value x, int64_t direction, bool isState)> multiply = nullptr;

  /// Whether the layer uses no variant, so that a `df.recurrent` can stand for it.
  bool isStandard() const {
    return !reverse && activations.empty() && !clip && !activeSteps && !resetsBeforeMatMul &&
           !peepholes && !couplesInputAndForget && !multiply;
  }
};

/// Builds one scan for each direction. Returns the hidden state of every step, as
/// `[steps, directions, batch, hidden]`, and then each last state, as `[directions, batch,
/// hidden]`. There must be at least one step.
SmallVector<Value> buildRecurrentScan(GraphBuilder &graph, const RecurrentLayer &layer);

} // namespace dropforge

#endif
