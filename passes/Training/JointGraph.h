// The forward and the backward pass of `@main` in one block, before they are split into two
// modules.
//
// Both compilations build this graph in the same way, so they agree on what is saved, and under
// which name.

#ifndef DROPFORGE_PASSES_TRAINING_JOINTGRAPH_H
#define DROPFORGE_PASSES_TRAINING_JOINTGRAPH_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

struct JointGraph {
  /// Appends the backward pass to `main`, from the results at the positions `seeds` to the
  /// arguments at `sources`. The gradients become further arguments and results.
  static FailureOr<JointGraph> build(func::FuncOp main, ArrayRef<int64_t> sources,
                                     ArrayRef<int64_t> seeds);

  /// The values of the forward pass that the backward pass reads, and the outputs' gradients.
  DenseSet<Value> findNeededValues() const;

  SmallVector<Operation *> forward, backward;
  SmallVector<Result> outputs, inputGradients;
  /// A name for each tensor argument and each result of `forward`. An output has its own.
  DenseMap<Value, std::string> names;

  /// The symbols of the inputs. No tensor that the backward pass reads need have one as a size, so
  /// each travels as the second size of an empty tensor.
  SmallVector<Dim> inputSymbols;
  static std::string nameCarrier(size_t symbol) { return "saved.size" + std::to_string(symbol); }

  /// The data-dependent symbols that the forward pass binds. They travel as one `i64` vector.
  SmallVector<Dim> boundSymbols;
  static constexpr StringLiteral boundSymbolsName = "saved.sizes";
};

} // namespace dropforge

#endif
