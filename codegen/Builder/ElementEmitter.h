// Fusion: computing the elements of a kernel's tensors in registers, where they are needed.
//
// A schedule writes only the loops of the kernel's leading op. Every other op is computed on
// demand. `emit(tensor, index)` follows the tensor's definition back until it reaches the kernel's
// inputs: an op that moves data changes the index, and an elementwise op emits its operands and
// then its arithmetic. For `y = relu(transpose(x) + broadcast(b))`:
//
//   emit(y, [i, j]) = max(emit(add, [i, j]), 0)
//                   = max(emit(transpose, [i, j]) + emit(broadcast, [i, j]), 0)
//                   = max(load(x, [j, i]) + load(b, [j]), 0)
//
// One of the indices usually holds a lane variable, so each step works on a whole vector.
//
// This one mechanism gives every schedule its prologue and its epilogue. The prologue is `emit` on
// an operand of the leading op. The epilogue is `storeResults`, which emits each of the kernel's
// results, and stops at the leading op, whose vector the schedule hands in.

#ifndef DROPFORGE_CODEGEN_BUILDER_ELEMENTEMITTER_H
#define DROPFORGE_CODEGEN_BUILDER_ELEMENTEMITTER_H

#include "codegen/Builder/Arithmetic.h"
#include "codegen/Builder/KernelBuilder.h"

#include <map>

namespace dropforge {

class BinaryOp;
class CastOp;
class ConcatOp;
class ConstantOp;
class DimOp;
class GatherOp;
class StretchOp;

/// Emits the elements of one vector's `Lanes`. An emitter remembers what it has emitted, so a
/// schedule makes a new one in each loop body, and never uses one outside the region that it has
/// emitted into.
class ElementEmitter {
public:
  ElementEmitter(KernelBuilder &builder, Lanes lanes) : builder(builder), lanes(std::move(lanes)) {}

  /// Whether `emit` can compute the results of `op`.
  static bool supports(Operation *op);

  /// The vector of the elements of `tensor` at `index`, in the register type of `Arithmetic`.
  Value emit(Value tensor, ArrayRef<Dim> index);

  /// Makes `vector` the element of `tensor`, which only elementwise ops and reshapes may follow.
  void define(Value tensor, Value vector) { defined[tensor] = vector; }

  /// Computes the element of each of the kernel's results at `index`, in its storage type. `index`
  /// is into `shape`, of which each result's shape is a reshape.
  Values computeResults(ArrayRef<Dim> index, ArrayRef<Dim> shape);
  /// Stores what `computeResults` gave, at the row-major `position`.
  void store(ValueRange results, const Dim &position);
  /// Does both. A result may share its buffer with an input, so all are computed before any is
  /// stored.
  void storeResults(ArrayRef<Dim> index, ArrayRef<Dim> shape) {
    store(computeResults(index, shape), linearize(index, shape));
  }
  /// The epilogue: computes and stores the kernel's results, given that `vector` is the result of
  /// `leadingOp` at `index`.
  void storeResults(Operation *leadingOp, ArrayRef<Dim> index, Value vector);

private:
  /// A condition on the lanes, as a conjunction of two parts. A null part is true.
  struct Condition {
    Value uniform; ///< An `i1` for all lanes, which costs only a branch.
    Value perLane; ///< A vector of `i1`, which needs masked accesses.
    Value inAll;   ///< An `i1` for whether `perLane` holds in all lanes.
  };
  /// Emits a vector with the emitter that it is given, which is one for a nested region.
  using Computation = function_ref<Value(ElementEmitter &)>;

  /// A result in half precision must have one value, for this kernel's other readers and for those
  /// that load it. The gradient of a maximum, for one, compares the two.
  Value roundIfStored(Value tensor, Value vector);
  /// Emits an element that is not in `computed` yet.
  Value compute(Value tensor, ArrayRef<Dim> index);
  Value computeConstant(ConstantOp op);
  Value computeDim(DimOp op, ArrayRef<Dim> index);
  Value computeBinary(BinaryOp op, ArrayRef<Dim> index);
  Value computeCast(CastOp op, ArrayRef<Dim> index);
  Value computeStretch(StretchOp op, ArrayRef<Dim> index);
  /// For a `df.pad` or `df.pack`: reads the operand at `source`, or gives zero outside the operand.
  Value computePadded(Operation *op, ArrayRef<Dim> source);
  /// Finds by binary search which of the inputs [first, end) holds `index`, and reads it. `starts`
  /// has each input's first position along the axis.
  Value computeConcat(ConcatOp op, ArrayRef<Dim> starts, size_t first, size_t end,
                      ArrayRef<Dim> index);
  /// Reads the gather's input at `source`, after filling in the indexed axes from number `next` on.
  /// Each takes the element of its indices tensor at `lookup`.
  Value computeGather(GatherOp op, Shape source, size_t next, ArrayRef<Dim> lookup);

  /// Adds `lhs < rhs` to `condition`, to its uniform part if possible.
  void requireLess(Condition &condition, const Dim &lhs, const Dim &rhs);
  /// Runs `computation` only for the lanes where `condition` holds, so that the others read no
  /// memory. Those get zeros, of the element type of `tensor`.
  Value emitWhere(const Condition &condition, Value tensor, Computation computation);
  /// Emits the element check of `op`. If `hasFailed` holds in an active lane, it reports that
  /// lane's `i64` of `values` and gives zeros. Otherwise it runs `computation`.
  Value emitChecked(Operation *op, Value hasFailed, Value values, Computation computation);
  /// Runs `computation` with `mask` on a copy of this emitter. The values of a nested region do not
  /// dominate what follows it, so they must stay out of this emitter's `computed`.
  Values emitNested(Computation computation, Value mask);
  /// Clears the inactive lanes of a vector of `i1`.
  Value andActiveLanes(Value vector);
  Arithmetic getMath(Value tensor) { return {builder, getElementType(tensor)}; }

  KernelBuilder &builder;
  Lanes lanes;
  llvm::SmallDenseMap<Value, Value, 2> defined;
  /// The vector that was emitted for each tensor and index.
  std::map<std::pair<const void *, Shape>, Value> computed;
};

} // namespace dropforge

#endif
