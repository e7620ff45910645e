// What the importer has learnt about symbolic sizes, and the guards that make it true.

#ifndef DROPFORGE_LIB_ONNX_SHAPES_SHAPEFACTS_H
#define DROPFORGE_LIB_ONNX_SHAPES_SHAPEFACTS_H

#include "dropforge/IR/GraphBuilder.h"
#include "llvm/ADT/ScopeExit.h"

#include <map>
#include <set>

namespace dropforge {

/// Whether it depends on a number from a tensor, whose sign is not known.
bool hasDataDependentValue(const Dim &dim);

/// A requirement that is false refuses the model with `rule`. One that cannot be proved becomes a
/// `df.require`, and is a fact from then on.
class ShapeFacts {
public:
  explicit ShapeFacts(GraphBuilder &graph) : graph(graph) {}

  /// Forgets in the end what was learnt meanwhile, as in a body that may not run.
  [[nodiscard]] auto enterScope() {
    return llvm::scope_exit([this, outer = known] { known = outer; });
  }

  /// Keeps late symbols from having the names of these.
  void reserveNames(ArrayRef<Dim> inputSizes);
  /// A new late symbol, which is named after the current node.
  Dim makeSymbol(bool isSize = true);
  /// One element of an integer or boolean tensor, as a late symbol. A `isSize` one is 0 in place of
  /// a negative element.
  Dim read(Value tensor, int64_t position, bool isSize);
  /// Requires `size` not to be negative. One that comes from late values gets a symbol, since later
  /// passes could prove nothing about its formula. With `mustName`, any late one does.
  Dim requireSize(const Dim &size, const Twine &rule, bool mustName = false);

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
  void replace(const Dim &atom, const Dim &simpler);
  void emitGuard(Predicate predicate, const Dim &lhs, const Dim &rhs, const Twine &rule);

  GraphBuilder &graph;
  struct {
    std::map<Dim, Dim> replacements; ///< For atoms.
    std::map<Dim, Dim> names;        ///< For formulas.
    std::set<Dim> nonNegative;
    std::set<std::pair<Dim, Dim>> equalities;
  } known;
  llvm::StringMap<int> nameCounts;
};

} // namespace dropforge

#endif
