// The `run` function of an entry point, which the runtime calls with a `DfRunContext`.
//
// It is the planned graph as straight-line code. For each launch or library call it computes the
// buffers' addresses, stores them in a list on the stack, and calls the runtime through
// `DfServices`. It tests for no errors, since every service does nothing once one has failed. An
// address comes from one of:
//
// - the `DfRunContext`, for an input, an output, a weight or a training variable;
// - a *slot* of the arena, whose offset is computed from the symbols;
// - a *block*, which the runtime allocates on demand, for a buffer of data-dependent size.
//
// The body of a loop is inlined, so `run` calls no other host code.

#ifndef DROPFORGE_CODEGEN_HOST_RUNFUNCTION_H
#define DROPFORGE_CODEGEN_HOST_RUNFUNCTION_H

#include "codegen/Host/HostCode.h"
#include "dropforge/Codegen/Layout.h"
#include "dropforge/IR/Ops/Kernels.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/Loops.h"

namespace dropforge {

class RunBuilder {
public:
  /// `functions` has the generated kernels. On a CPU, their `DfTask` functions must exist. With
  /// `guardPages`, each launch first tells the runtime the sizes of its buffers.
  RunBuilder(HostCode &code, ModuleOp module, SymbolTable &functions, const WeightLayout &weights,
             bool isGpu, bool guardPages);

  /// Adds the `run` function for `entry`.
  void build(func::FuncOp entry);

private:
  /// Returns the address at which a function's result number `position` must be written. It is
  /// called just before the op that writes `buffer`, when a data-dependent size is already known.
  using OutputPlacer = function_ref<Value(size_t position, Value buffer)>;

  /// The state of one function while its body is inlined: an entry point, or a loop's body.
  struct Frame {
    DenseMap<Value, Value> addresses; ///< Of each buffer so far.
    /// The address of each slot of the memory plan, and then the end of the last one. The slots of
    /// a loop's body start there.
    Values slots;
    /// The runtime's number for each block of the memory plan. The plan numbers them per function.
    DenseMap<int64_t, int64_t> blocks;
    OutputPlacer placeOutput;
  };

  /// Inlines `function`, with its slots from `arena` on, and returns its results' addresses.
  Values emitBody(func::FuncOp function, ValueRange inputs, Value arena, OutputPlacer placeOutput);
  void emit(LaunchOp launch, Frame &frame);
  void emit(LibraryCallOp op, Frame &frame);
  void emit(BindOp op, Frame &frame);
  void emit(RequireOp check, Frame &);
  // Loops.cpp defines the next two.
  void emit(OutlinedScanOp scan, Frame &frame);
  void emit(OutlinedWhileOp loop, Frame &frame);

  /// Reads an unsigned integer from a buffer, through the runtime, since it may be on a GPU.
  Value read(Value address, int64_t bytes);
  /// Grows a block to at least `bytes`, keeping its first `kept` bytes, and returns its address.
  Value reserve(Value block, Value bytes, Value kept = nullptr);
  /// Stores `dims` as an array of `i64` at `list`.
  void storeDims(ArrayRef<Dim> dims, Value list);
  /// Places the results of `op`, and stores the addresses of its operands and results in `scratch`.
  /// Returns the end of that list, where a second one can follow.
  Value listBuffers(Operation *op, Frame &frame);
  /// Computes the address of each result of `op` from its place in the memory plan.
  Values placeResults(Operation *op, Frame &frame);

  /// The address of the `DfTask` function of `kernel`.
  Value getTaskAddress(StringRef kernel);
  Value getAddress(StateAttr buffer);
  Value getAddress(Value value, const Frame &frame);
  Values getAddresses(ValueRange values, const Frame &frame);
  static ValueRange getReturned(func::FuncOp function) {
    return function.front().getTerminator()->getOperands();
  }

  HostCode &code;
  SymbolTable &functions;
  const WeightLayout &weights;
  StateLayout state;
  bool isGpu, guardPages;
  DenseMap<Operation *, size_t> launchNumbers;
  size_t scratchWords = 0; ///< How many 8-byte words `scratch` needs.

  // These belong to the function that is being built.
  Value scratch;          ///< A stack array for the lists that are passed to the runtime.
  int64_t blockCount = 0; ///< How many of the runtime's blocks have been numbered.
};

} // namespace dropforge

#endif
