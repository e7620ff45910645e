// Loops and memory accesses, written in terms of symbolic indices.

#ifndef DROPFORGE_CODEGEN_BUILDER_KERNELBUILDER_H
#define DROPFORGE_CODEGEN_BUILDER_KERNELBUILDER_H

#include "codegen/Builder/Arithmetic.h"
#include "dropforge/IR/Target.h"

namespace dropforge {

using Values = SmallVector<Value>;

/// The elements that one vector operation covers.
struct Lanes {
  int64_t count = 1;
  /// The lane's number, as a variable in index expressions.
  Dim lane = 0;
  /// Which lanes are in use, of which there is at least one. Null if all are.
  Value mask = nullptr;
};

/// Fills the function that runs one task of a kernel.
///
/// Indices are `Dim`s over loop variables, so the algebra that simplifies shapes also cancels the
/// divisions of a reshape, and shows whether an access is contiguous.
class KernelBuilder : public ImplicitLocOpBuilder {
public:
  /// `source` is the kernel on tensors, and `function` the empty one on buffers.
  KernelBuilder(func::FuncOp source, func::FuncOp function, ArrayRef<Dim> symbols, Target target);

  /// The buffer of an input, or null for a value that the kernel computes.
  Value getBuffer(Value tensor) const { return buffers.lookup(tensor); }
  /// Each value that the kernel returns, with its buffer.
  ArrayRef<std::pair<Value, Value>> getResults() const { return results; }
  /// A buffer on the stack.
  Value allocate(Type elementType, int64_t size);
  /// A constant buffer of zeros, with the type of `like`.
  Value getZeros(Value like, int64_t size);
  /// A `buffer` and an `offset` into it if `isInside`, and otherwise the start of the `zeros`.
  std::pair<Value, Dim> orZeros(Value isInside, Value buffer, const Dim &offset, Value zeros);
  /// Records that the run-time check of `op` failed for an `i64` value.
  void reportFault(Operation *op, Value value);

  /// Runs `prelude` at the start of the task, the first time that it is asked for `op`.
  Values getPrelude(Operation *op, function_ref<Values()> prelude);
  /// Whether the kernel draws random numbers, which is cheapest for many lanes at once.
  bool drawsRandomNumbers() const;

  /// Declares a grid of tasks, and gives this task's position in it.
  Shape distribute(ArrayRef<Dim> grid);
  /// Splits `count` items into tasks of about `itemsPerTask`, and loops over this task's.
  void distribute(const Dim &count, const Dim &itemsPerTask, function_ref<void(Dim)> body);
  Dim getTaskCount() const { return taskCount; }

  /// A new variable for an `index` in [0, extent), or for a vector of such `i64`s.
  Dim bind(Value value, const Dim &extent);
  /// Computes a non-negative `value` once, and names it.
  Dim let(const Dim &value);
  /// The index in `shape` of a row-major `position`, computed once.
  Shape unravel(const Dim &position, ArrayRef<Dim> shape);
  /// The `index` for a value that all lanes share.
  Value emit(const Dim &dim) { return emitLane(dim, Lanes(), 0); }
  /// A vector of `i64`.
  Value emit(const Dim &dim, const Lanes &lanes);
  /// Whether all lanes share the value.
  bool isUniform(const Dim &dim) const;
  /// The first lane's value, if each lane's is `stride` more than the one before.
  std::optional<Dim> matchStride(const Dim &dim, const Lanes &lanes, int64_t stride) const;
  Value isLess(const Dim &lhs, const Dim &rhs);
  /// Whether `position` is in [0, size).
  Value isWithin(const Dim &position, const Dim &size);

  /// Loops over [begin, end), which lies in [0, extent), and carries values from `initial` on.
  Values reduce(const Dim &begin, const Dim &end, const Dim &extent, ValueRange initial,
                function_ref<Values(Dim, ValueRange)> body);
  void loop(const Dim &begin, const Dim &end, const Dim &extent, function_ref<void(Dim)> body);
  /// Goes from `begin` to the `index` that each `step` gives, until that is not below `end`.
  void advance(const Dim &begin, const Dim &end, function_ref<Value(Dim)> step);
  /// Covers [0, size) with vectors of `width` lanes, of which the last may have fewer. On a GPU the
  /// width is 1, and neighbouring threads take neighbouring positions.
  Values reduceVectors(const Dim &size, int64_t width, ValueRange initial,
                       function_ref<Values(Dim, const Lanes &, ValueRange)> body);
  void loopVectors(const Dim &size, int64_t width, function_ref<void(Dim, const Lanes &)> body);
  Values branch(Value condition, function_ref<Values()> onTrue, function_ref<Values()> onFalse);
  void when(Value condition, function_ref<void()> onTrue, function_ref<void()> onFalse = [] {});
  Lanes makeLanes(int64_t count);
  /// Repeats a vector of one element.
  Value spread(Value single, int64_t lanes);

  /// Reads a vector, by the cheapest means that `offset` allows.
  Value load(Value buffer, const Dim &offset, const Lanes &lanes);
  void store(Value vector, Value buffer, const Dim &offset, const Lanes &lanes);
  /// Asks for a cache line, which may lie outside the buffer.
  void prefetch(Value buffer, const Dim &offset);

  /// Whether `body` would have to compute some index lane by lane. It leaves no code behind.
  bool wouldScatter(function_ref<void()> body);

  /// Combines the lanes of a task, over all of its threads, into a vector of one.
  Value combineLanes(Arithmetic math, BinaryKind kind, Value vector);
  /// Runs `body` in one thread of the task.
  void once(function_ref<void()> body);
  /// Lets each thread of the task see what the others have stored.
  void synchronize();

  const Target target;
  const int64_t elementsPerTask = target.getElementsPerTask();

private:
  Dim name(Value index);
  Value emitLane(const Dim &dim, const Lanes &lanes, int64_t lane);
  /// The thread's number in its warp.
  Value getThread();
  /// A vector of one, from the thread whose number differs from this one's in `bit`.
  Value exchange(Value vector, int64_t bit);

  std::string makeName() { return std::string(1, '\0') + std::to_string(variables.size()); }

  func::FuncOp source, function;
  DenseMap<Value, Value> buffers;
  SmallVector<std::pair<Value, Value>> results;
  llvm::StringMap<Value> variables;
  DenseMap<Operation *, Values> preludes;
  DenseSet<int64_t> zeroSizes; ///< Of the buffers that `getZeros` has made.
  Dim taskCount = 0;
  bool hasScattered = false;
};

/// How elements lie in memory: booleans as bytes, floats of under 32 bits as their bits.
Type getStorageType(Type elementType);

} // namespace dropforge

#endif
