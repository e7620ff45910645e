// The builder through which the importer and the passes make df ops.

#ifndef DROPFORGE_IR_GRAPHBUILDER_H
#define DROPFORGE_IR_GRAPHBUILDER_H

#include "dropforge/IR/HostTensor.h"
#include "dropforge/IR/Ops/ElementwiseEnums.h"
#include "dropforge/IR/Ops/ReduceEnums.h"
#include "dropforge/IR/Ops/ScatterEnums.h"
#include "dropforge/IR/Symbols.h"

namespace dropforge {

class ScanOp;

/// Infers result types, and leaves out ops that would do nothing. Callers check the operands.
class GraphBuilder {
public:
  GraphBuilder(OpBuilder &builder, Location location) : builder(builder), location(location) {}

  Value constant(const HostTensor &tensor);
  Value scalar(double value, Type elementType);
  /// A tensor with the type of `like`, filled with `value`.
  Value splat(double value, Value like);
  Value filled(double value, ArrayRef<Dim> shape, Type elementType) {
    return broadcast(scalar(value, elementType), shape);
  }
  /// The `values` as an integer tensor of a static `shape`.
  Value dims(ArrayRef<Dim> values, ArrayRef<Dim> shape, Type elementType);
  /// An `i64` tensor that holds each element's index along `axis`.
  Value iota(ArrayRef<Dim> shape, int64_t axis);
  /// A symbolic size as a scalar of any type.
  Value size(const Dim &value, Type elementType);
  /// A tensor with the type of `like`, filled with a symbolic size.
  Value splatSize(const Dim &value, Value like) {
    return broadcast(size(value, getElementType(like)), getShape(like));
  }
  Value read(StateAttr state, Type type);
  /// A run-time `f64` scalar, such as a hyperparameter.
  Value setting(StringRef name);

  Value unary(UnaryKind kind, Value input);
  /// `rhs` is broadcast to the shape of `lhs`.
  Value binary(BinaryKind kind, Value lhs, Value rhs);
  Value add(Value lhs, Value rhs) { return binary(BinaryKind::Add, lhs, rhs); }
  Value sub(Value lhs, Value rhs) { return binary(BinaryKind::Sub, lhs, rhs); }
  Value mul(Value lhs, Value rhs) { return binary(BinaryKind::Mul, lhs, rhs); }
  Value div(Value lhs, Value rhs) { return binary(BinaryKind::Div, lhs, rhs); }
  Value min(Value lhs, Value rhs) { return binary(BinaryKind::Min, lhs, rhs); }
  Value max(Value lhs, Value rhs) { return binary(BinaryKind::Max, lhs, rhs); }
  /// Logical and.
  Value both(Value lhs, Value rhs) { return binary(BinaryKind::And, lhs, rhs); }
  /// The remainder of a truncating division, which has the sign of `lhs`.
  Value remainder(Value lhs, Value rhs);
  /// Clamps `index` to [0, size).
  Value clampIndex(Value index, const Dim &size);
  /// Counts a negative `index` from the end of an axis of `size`.
  Value wrapIndex(Value index, const Dim &size);
  /// Whether `index` lies in [0, size).
  Value isIndex(Value index, const Dim &size);
  // Arithmetic with a number as `rhs`.
  Value add(Value lhs, double rhs) { return add(lhs, splat(rhs, lhs)); }
  Value mul(Value lhs, double rhs) { return mul(lhs, splat(rhs, lhs)); }
  Value pow(Value lhs, double rhs) { return binary(BinaryKind::Pow, lhs, splat(rhs, lhs)); }
  Value neg(Value input) { return unary(UnaryKind::Neg, input); }
  Value square(Value input) { return mul(input, input); }
  Value reciprocal(Value input) { return div(splat(1, input), input); }
  /// `1 - input`
  Value complement(Value input) { return sub(splat(1, input), input); }
  /// `rhs` is broadcast to the shape of `lhs`.
  Value compare(Predicate predicate, Value lhs, Value rhs);
  Value compare(Predicate predicate, Value lhs, double rhs) {
    return compare(predicate, lhs, splat(rhs, lhs));
  }
  /// Whether each element is neither NaN nor infinite.
  Value isFinite(Value input) {
    return compare(Predicate::Lt, unary(UnaryKind::Abs, input), INFINITY);
  }
  /// `input` where `condition` holds, and zeros elsewhere.
  Value keepWhere(Value condition, Value input) {
    return select(condition, input, splat(0, input));
  }
  Value select(Value condition, Value onTrue, Value onFalse);
  Value cast(Value input, Type elementType);
  /// Returns to the model's type after an op that was computed in a wider one. The cast is
  /// `elidable`, so later ops may read the unrounded value instead.
  Value castBack(Value input, Type elementType);
  /// Rounds the `f32` `input`, adds `zero`, which is broadcast, and saturates to the type of that.
  Value roundSaturate(Value input, Value zero);
  /// Casts to `i64`.
  Value toIndices(Value input) { return cast(input, builder.getI64Type()); }

  Value broadcast(Value input, ArrayRef<Dim> shape);
  /// Broadcasts the symbolic axes that turn out to have size 1.
  Value stretch(Value input, ArrayRef<Dim> shape);
  Value reshape(Value input, ArrayRef<Dim> shape);
  /// Merges the axes from `axis` on into one.
  Value flattenFrom(Value input, int64_t axis);
  Value rebind(Value input, ArrayRef<Dim> shape);
  Value transpose(Value input, ArrayRef<int64_t> permutation);
  /// Moves one axis, and keeps the order of the others.
  Value moveAxis(Value input, int64_t from, int64_t to);
  /// Swaps the last two axes.
  Value transposeMatrix(Value input) {
    return moveAxis(input, getRank(input) - 1, getRank(input) - 2);
  }
  /// Adds an axis of size 1.
  Value unsqueeze(Value input, int64_t axis);
  /// Removes an axis of size 1.
  Value squeeze(Value input, int64_t axis);
  Value slice(Value input, ArrayRef<Dim> start, ArrayRef<int64_t> step, ArrayRef<Dim> sizes);
  /// The part with `size` indices of `axis`, from `start` on.
  Value narrow(Value input, int64_t axis, const Dim &start, const Dim &size);
  /// One index of `axis`, without that axis.
  Value pick(Value input, int64_t axis, const Dim &index) {
    return squeeze(narrow(input, axis, index, 1), axis);
  }
  Value flip(Value input, int64_t axis);
  Value pad(Value input, ArrayRef<Dim> low, ArrayRef<Dim> high);
  Value padAxis(Value input, int64_t axis, const Dim &before, const Dim &after);
  Value concat(ValueRange inputs, int64_t axis);
  Value gather(Value input, ValueRange indices, int64_t axis);
  /// NumPy's `take_along_axis`.
  Value gatherAlong(Value input, Value index, int64_t axis);
  Value scatter(ScatterKind kind, Value updates, Value base, ValueRange indices, int64_t axis);
  Value reduce(ReduceKind kind, Value input, ArrayRef<int64_t> axes);
  /// Reduces all axes, and gives a scalar.
  Value reduceAll(ReduceKind kind, Value input);
  /// The mean and the biased variance over `axes`, which keep a size of 1.
  std::pair<Value, Value> moments(Value input, ArrayRef<int64_t> axes);
  /// The first or the last index of the `Min` or `Max` along `axis`, which keeps a size of 1. NaN
  /// counts as the extreme.
  Value argExtreme(ReduceKind kind, Value input, int64_t axis, bool last = false);

  Value cumulate(ReduceKind kind, Value input, int64_t axis);
  /// The first `count` of the indices that sort each row.
  Value sort(Value input, const Dim &count, bool descending);

  /// The result has the type of `lhs`, unless an `accumulator` type is given.
  Value matmul(Value lhs, Value rhs, Type accumulator = nullptr);
  /// The result has the type of `input`, unless an `accumulator` type is given. The padding is
  /// zeros, unless there is a scalar to `pad` with.
  Value conv(Value input, Value filter, WindowAttr window, int64_t groups,
             Type accumulator = nullptr, Value pad = nullptr);
  /// `step` takes the carried values and one index of each sequence, and gives what to stack.
  ScanOp scan(ValueRange initial, ValueRange sequences, bool reverse,
              function_ref<SmallVector<Value>(ValueRange carried, ValueRange items)> step,
              bool inPlace = false);
  /// The final value that a scan carries, given the `stack` of all of them. It is `initial` if the
  /// scan takes no step.
  Value lastStep(Value initial, Value stack, bool reverse);
  /// Packs `matrix` into micro-panels of `width` columns, with `depth` values of K in each row.
  Value pack(Value matrix, int64_t width, int64_t depth = 1);

  /// Builds any op that has one result, and folds it if it can.
  template <typename Op, typename... Arguments>
  Value create(Arguments &&...arguments) {
    return builder.createOrFold<Op>(location, std::forward<Arguments>(arguments)...);
  }

  OpBuilder &builder;
  Location location;

private:
  DimsAttr getDimsAttr(ArrayRef<Dim> values) { return DimsAttr::get(builder.getContext(), values); }
};

} // namespace dropforge

#endif
