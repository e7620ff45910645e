// One reverse sweep over a list of ops.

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
  /// New ops go where `builder` points, which is after all that they differentiate.
  explicit Backpropagation(OpBuilder &builder) : graph(builder, builder.getUnknownLoc()) {}

  /// Asks for the gradient of `value`.
  void addSource(Value value);
  /// Sends the gradients that `add` has seeded back through `ops`.
  LogicalResult run(ArrayRef<Operation *> ops);

  /// Whether `value` depends on a source.
  bool needs(Value value) const { return active.contains(value); }
  /// The sum of what `value` has been sent, or null.
  Value get(Value value) const { return gradients.lookup(value); }
  Value getOrZeros(Value value) { return get(value) ? get(value) : graph.splat(0, value); }
  void add(Value value, Value gradient);
  /// Builds the gradient only if `value` needs one.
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

/// The gradient of the matrix `rhs`, which all rows of `lhs` share in a product whose own gradient
/// is `dy`.
Value buildWeightGradient(GraphBuilder &graph, Value lhs, Value rhs, Value dy);

} // namespace dropforge

#endif
