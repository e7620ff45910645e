// The convention for tensors that a session keeps from one run to the next, such as a KV cache.
//
// With n states, the last n tensor arguments of an entry point are their values before a run, and
// its last n results are their values after it. Each such argument has a `df.state`:
//
//     %past: tensor<?x?x3x64xf32, #df.dims<past, batch, 3, 64>>
//         {df.state = #df.dims<0, batch, 3, 64>, df.grows = 2}
//
// A state that grows is stored with its growing axis first, and `df.grows` says where ONNX has that
// axis. Appending to it is then contiguous, needs no stride for spare room, and is undone by
// forgetting the new rows.

#ifndef DROPFORGE_IR_SESSIONSTATE_H
#define DROPFORGE_IR_SESSIONSTATE_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Ops/Append.h"

namespace dropforge {

/// On an argument that is state: its stored shape after a reset. Each size is a number, or a
/// multiple of a size of another input of `@main`.
constexpr StringLiteral stateAttrName = "df.state";
/// On a state that grows: the position of the growing axis in ONNX's layout.
constexpr StringLiteral growsAttrName = "df.grows";

/// One state of one function.
struct SessionState {
  /// The op that makes its next value in place. Null if that goes to a second buffer.
  AppendOp getAppend() const;

  BlockArgument past;
  /// The operand of the function's return that is its next value.
  OpOperand *next;
  Shape initialShape;
  std::optional<int64_t> growingAxis;
};

/// The states of a function, which must have a result for each.
SmallVector<SessionState> getSessionStates(func::FuncOp function);

/// A size that is `factor` times that of an axis of a function's argument.
struct SizeSource {
  int64_t argument, axis, factor;
};

/// Finds where the symbolic `size` comes from, among the arguments of these `types`.
std::optional<SizeSource> findSizeSource(const Dim &size, ArrayRef<Type> types);

/// For each result of a function, the use of the buffer that a kernel writes for it. That is the
/// return's own operand, or the new rows of a state that grows in place.
SmallVector<OpOperand *> getWrittenOutputs(func::FuncOp function);

} // namespace dropforge

#endif
