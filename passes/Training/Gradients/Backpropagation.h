// Reverse-mode automatic differentiation of a list of ops.
//
// A forward sweep marks the *active* values, which are those that depend on a source such as a
// parameter. A reverse sweep then calls the gradient rule of each active op that some gradient has
// reached. The rule builds its operands' gradients from its results', as ordinary `df` ops that may
// read any value of the forward pass. So there is no tape: the memory plan keeps alive what the
// backward pass reads. In the rules, `dy` is the gradient of the loss with respect to `y`.

#ifndef DROPFORGE_PASSES_TRAINING_GRADIENTS_BACKPROPAGATION_H
#define DROPFORGE_PASSES_TRAINING_GRADIENTS_BACKPROPAGATION_H

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Registration.h"

namespace dropforge {

class Backpropagation;

} // namespace dropforge

#include "dropforge/Passes/Differentiable.h.inc"

namespace dropforge {

class Backpropagation {
public:
  /// New ops go at the insertion point of `builder`, which must follow the ops to differentiate.
  explicit Backpropagation(OpBuilder &builder) : graph(builder, builder.getUnknownLoc()) {}

  /// Asks for the gradient of `value`. Values whose type has no gradient are ignored.
  void addSource(Value value);
  /// Propagates the gradients that `add` has seeded backwards through `ops`, which are in program
  /// order. Emits an error if a gradient reaches an op without a rule.
  LogicalResult run(ArrayRef<Operation *> ops);

  /// Whether `value` is active, and so needs a gradient.
  bool needs(Value value) const { return active.contains(value); }
  /// The gradient of `value` so far, or null if none has reached it.
  Value get(Value value) const { return gradients.lookup(value); }
  Value getOrZeros(Value value) { return get(value) ? get(value) : graph.splat(0, value); }
  /// Adds the contribution of one use to the gradient of `value`.
  void add(Value value, Value gradient);
  /// Adds the contribution that `build` returns, and does not call it unless `value` is active.
  void send(Value value, function_ref<Value()> build) {
    if (needs(value))
      add(value, build());
  }

  GraphBuilder graph;

private:
  DenseSet<Value> active;
  DenseMap<Value, Value> gradients;
};

/// Makes `Rule` the gradient of `Op`, in every context that loads the dialect. A rule is either
///
///     void rule(Op op, Value dy, Backpropagation &backward)
///
/// for an op with one result, whose gradient is `dy`, or else
///
///     LogicalResult rule(Op op, Backpropagation &backward)
template <typename Op, auto Rule>
class RegisterGradient : Registration {
public:
  RegisterGradient() noexcept
      : Registration(AttachInterfaces, [](DropforgeDialect &dialect) {
          Op::template attachInterface<Model>(*dialect.getContext());
        }) {}

private:
  struct Model : DifferentiableOpInterface::ExternalModel<Model, Op> {
    LogicalResult propagate(Operation *op, Backpropagation &backward) const {
      if constexpr (std::is_invocable_v<decltype(Rule), Op, Backpropagation &>) {
        return Rule(cast<Op>(op), backward);
      } else {
        Rule(cast<Op>(op), backward.get(op->getResult(0)), backward);
        return success();
      }
    }
  };
};

/// Builds the gradient of the matrix `rhs` in `y = matmul(lhs, rhs)`. That is the matmul of
/// `transpose(lhs)` and `dy`, summed over any batch axes of `lhs`.
Value buildWeightGradient(GraphBuilder &graph, Value lhs, Value rhs, Value dy);

} // namespace dropforge

#endif
