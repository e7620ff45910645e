// Computing a fused group's elements in registers.

#ifndef DROPFORGE_CODEGEN_BUILDER_ELEMENTEMITTER_H
#define DROPFORGE_CODEGEN_BUILDER_ELEMENTEMITTER_H

#include "codegen/Builder/Arithmetic.h"
#include "codegen/Builder/KernelBuilder.h"

#include <map>

namespace dropforge {

class BinaryOp;
class ConcatOp;
class ConstantOp;
class DimOp;
class GatherOp;

/// Computes one vector of any value in a kernel, by following its definition back to the inputs.
/// This is what makes fusion work for every schedule: a prologue is `emit` on the leader's operand,
/// and an epilogue is `storeResults` with the leader's value given.
class ElementEmitter {
public:
  ElementEmitter(KernelBuilder &builder, Lanes lanes) : builder(builder), lanes(std::move(lanes)) {}

  /// Whether `emit` can compute the results of `op`.
  static bool supports(Operation *op);

  Value emit(Value tensor, ArrayRef<Dim> index);

  /// Computes and stores the kernel's results at `index`, which is into `shape`.
  void storeResults(ArrayRef<Dim> index, ArrayRef<Dim> shape);
  /// The same, where the leader's result at `index` is `vector`.
  void storeResults(Operation *leader, ArrayRef<Dim> index, Value vector);

private:
  /// Holds in the lanes where both parts do. Either may be null.
  struct Condition {
    Value uniform, perLane;
  };
  using Computation = function_ref<Value(ElementEmitter &)>;

  Value compute(Value tensor, ArrayRef<Dim> index);
  Value computeConstant(ConstantOp op);
  Value computeDim(DimOp op, ArrayRef<Dim> index);
  Value computeBinary(BinaryOp op, ArrayRef<Dim> index);
  Value computePadded(Operation *op, ArrayRef<Dim> source);
  Value computeConcat(ConcatOp op, ArrayRef<Dim> starts, size_t first, size_t end,
                      ArrayRef<Dim> index);
  Value computeGather(GatherOp op, Shape source, size_t next, ArrayRef<Dim> lookup);

  void requireLess(Condition &condition, const Dim &lhs, const Dim &rhs);
  /// Runs `computation` only for the lanes where `condition` holds, and gives zeros in the rest.
  Value emitWhere(const Condition &condition, Value tensor, Computation computation);
  /// Runs `computation` unless a lane is `faulty`. Then it reports that lane's `i64` of `values`.
  Value emitChecked(Operation *op, Value faulty, Value values, Computation computation);
  /// Runs `computation` in a nested region, whose values must not be reused outside.
  Values emitNested(Computation computation, Value mask);
  Value isAnyLane(Value vector);
  Value restrict(Value vector);
  Arithmetic on(Value tensor) { return {builder, getElementType(tensor)}; }

  KernelBuilder &builder;
  Lanes lanes;
  Value leaderResult, leaderVector;
  std::map<std::pair<const void *, Shape>, Value> computed;
};

} // namespace dropforge

#endif
