// What the importer has learnt about symbolic sizes, and the guards that make it true.

#ifndef DROPFORGE_LIB_ONNX_SHAPEFACTS_H
#define DROPFORGE_LIB_ONNX_SHAPEFACTS_H

#include "dropforge/IR/GraphBuilder.h"

#include <map>
#include <set>

namespace dropforge {

/// A requirement that is false refuses the model with `rule`. One that cannot be proved becomes a
/// `df.require`, and is a fact from then on.
class ShapeFacts {
public:
  explicit ShapeFacts(GraphBuilder &graph) : graph(graph) {}

  /// Returns the simpler spelling of the two.
  Dim requireEqual(const Dim &lhs, const Dim &rhs, const Twine &rule);
  void requireUnequal(const Dim &lhs, const Dim &rhs, const Twine &rule);
  void requireLessOrEqual(const Dim &lhs, const Dim &rhs, const Twine &rule);
  /// Records that `size` is the size of something, and so not negative.
  void noteSize(const Dim &size);

  /// Respells with the equalities required so far.
  Dim resolve(const Dim &dim) const;
  Value resolve(Value value) const;

  bool isLessOrEqual(const Dim &lhs, const Dim &rhs) const;
  bool isLess(const Dim &lhs, const Dim &rhs) const;
  Dim min(const Dim &lhs, const Dim &rhs) const;
  Dim max(const Dim &lhs, const Dim &rhs) const;

private:
  void emitGuard(Predicate predicate, const Dim &lhs, const Dim &rhs, const Twine &rule);

  GraphBuilder &graph;
  std::map<Dim, Dim> replacements; ///< For atoms.
  std::set<Dim> nonNegative;
  std::set<std::pair<Dim, Dim>> equalities;
};

} // namespace dropforge

#endif
