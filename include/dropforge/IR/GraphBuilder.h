// Building df ops from values alone.

#ifndef DROPFORGE_IR_GRAPHBUILDER_H
#define DROPFORGE_IR_GRAPHBUILDER_H

#include "dropforge/IR/HostTensor.h"
#include "dropforge/IR/Ops.h"

namespace dropforge {

/// Infers result types, and leaves out ops that would do nothing. Callers check the operands.
class GraphBuilder {
public:
  GraphBuilder(OpBuilder &builder, Location location) : builder(builder), location(location) {}

  Value constant(const HostTensor &tensor);
  Value scalar(double value, Type elementType);
  /// A tensor with the type of `like`, filled with `value`.
  Value splat(double value, Value like);
  /// The `values` as an integer tensor of a static `shape`.
  Value dims(ArrayRef<Dim> values, ArrayRef<Dim> shape, Type elementType);
  Value iota(ArrayRef<Dim> shape, int64_t axis);

  Value unary(UnaryKind kind, Value input);
  /// `rhs` is broadcast to the shape of `lhs`.
  Value binary(BinaryKind kind, Value lhs, Value rhs);
  Value add(Value lhs, Value rhs) { return binary(BinaryKind::Add, lhs, rhs); }
  Value sub(Value lhs, Value rhs) { return binary(BinaryKind::Sub, lhs, rhs); }
  Value mul(Value lhs, Value rhs) { return binary(BinaryKind::Mul, lhs, rhs); }
  Value div(Value lhs, Value rhs) { return binary(BinaryKind::Div, lhs, rhs); }
  Value compare(Predicate predicate, Value lhs, Value rhs);
  Value select(Value condition, Value onTrue, Value onFalse);
  Value cast(Value input, Type elementType);

  Value broadcast(Value input, ArrayRef<Dim> shape);
  Value reshape(Value input, ArrayRef<Dim> shape);
  /// Merges the axes from `axis` on into one.
  Value flattenFrom(Value input, int64_t axis);
  Value rebind(Value input, ArrayRef<Dim> shape);
  Value transpose(Value input, ArrayRef<int64_t> permutation);
  /// Moves one axis, and keeps the order of the others.
  Value moveAxis(Value input, int64_t from, int64_t to);
  Value slice(Value input, ArrayRef<Dim> start, ArrayRef<int64_t> step, ArrayRef<Dim> sizes);
  /// The part with `size` indices of `axis`, from `start` on.
  Value narrow(Value input, int64_t axis, const Dim &start, const Dim &size);
  Value pad(Value input, ArrayRef<Dim> low, ArrayRef<Dim> high);
  Value concat(ValueRange inputs, int64_t axis);
  Value gather(Value input, ValueRange indices, int64_t axis);
  Value reduce(ReduceKind kind, Value input, ArrayRef<int64_t> axes);

  Value matmul(Value lhs, Value rhs);
  Value pack(Value matrix, int64_t width);

  /// Any other op with one result.
  template <typename Op, typename... Arguments>
  Value create(Arguments &&...arguments) {
    return builder.createOrFold<Op>(location, std::forward<Arguments>(arguments)...);
  }

  OpBuilder &builder;
  Location location;

private:
  DimsAttr getDimsAttr(ArrayRef<Dim> values) { return DimsAttr::get(builder.getContext(), values); }
};

/// Erases the pure ops whose results nothing reads.
void eraseDeadOps(Block &block);

} // namespace dropforge

#endif
