// Decides what each axis of a state does from one run to the next.
//
// The names that a file gives to its outputs' axes are often missing or wrong, so the decision
// rests on the sizes that the import has computed. An axis that is symbolic on the input is one of:
//
//   static    if its next size is a number, which it then has from the start;
//   a batch   if another input has its size, and its next size is not computed from it;
//   growing   if its next size is anything else, such as `past + seq` or `min(past + seq, 512)`.

#ifndef DROPFORGE_LIB_ONNX_STATE_STATESHAPES_H
#define DROPFORGE_LIB_ONNX_STATE_STATESHAPES_H

#include "dropforge/IR/Conventions.h"
#include "lib/Onnx/State/StatePairs.h"

namespace dropforge {

/// What `@main` says about one state, in ONNX's layout.
struct StateShape {
  /// The shape after a reset. Each size is a number, or a multiple of a size of another input.
  Shape initial;
  std::optional<int64_t> growingAxis;
};

/// The result of `function` that is the tensor `name`, or null.
Value findResult(func::FuncOp function, StringRef name);

/// Compares each state with its next value in `main`, and refuses one that cannot match.
std::vector<StateShape> findStateShapes(func::FuncOp main, const Signature &signature,
                                        ArrayRef<StatePair> pairs);

/// Gives the states' inputs the static sizes that `shapes` have found. A growing axis that shares
/// its name with an axis that does not grow gets a name of its own. Returns whether any type has
/// changed, after which the model must be imported again.
bool refineSignature(Signature &signature, ArrayRef<StatePair> pairs, ArrayRef<StateShape> shapes);

} // namespace dropforge

#endif
