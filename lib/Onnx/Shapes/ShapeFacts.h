// What the importer knows about symbolic sizes, and the shape checks that guarantee it.
//
// An ONNX op often needs a relation between sizes, such as equal inner dimensions in a matmul. Its
// converter states that with one of the `require` methods, which has three outcomes:
// - If it follows from what is known, nothing is emitted.
// - If it is known to be false, the model is refused. The caller's `rule` is the message.
// - Otherwise a shape check (`df.require`) is emitted, which fails a run with that message. Nodes
//   that are imported later may then assume the relation.
//
// The `assume` methods are for what ONNX does not ask for, but nearly always holds. Only the usual
// variant makes such assumptions, as Variant.h explains.
//
// In the dialect, equal shapes must have equal types, so knowing that `m == n` is not enough: one
// of them must replace the other. `resolve` rewrites a size with the equalities known so far, and
// the importer applies it to each tensor that a node reads.
//
// Sizes come in two kinds. Most are formulas in the symbols of the model's inputs, which are known
// when a run starts. A data-dependent symbol gets its value from a `df.bind` during the run. It is
// either a size, which is never negative, or a value, which may have either sign.

#ifndef DROPFORGE_LIB_ONNX_SHAPES_SHAPEFACTS_H
#define DROPFORGE_LIB_ONNX_SHAPES_SHAPEFACTS_H

#include "dropforge/IR/GraphBuilder.h"
#include "lib/Onnx/Shapes/Variant.h"
#include "llvm/ADT/ScopeExit.h"

#include <map>
#include <set>

namespace dropforge {

/// Whether `dim` contains a data-dependent value, whose sign is unknown, as opposed to only
/// data-dependent sizes.
bool hasDataDependentValue(const Dim &dim);

/// The facts that hold at the builder's insertion point.
class ShapeFacts {
public:
  ShapeFacts(GraphBuilder &graph, Variant &variant) : variant(variant), graph(graph) {}

  /// Returns an object that, when it is destroyed, forgets the facts established meanwhile. A shape
  /// check in a loop or a branch may never run, so it proves nothing outside.
  [[nodiscard]] auto enterScope() {
    return llvm::scope_exit([this, outer = known] { known = outer; });
  }

  /// Reserves the names of the symbols in an input's shape, so that no new symbol takes one.
  void reserveNames(ArrayRef<Dim> shape);
  /// Returns a new data-dependent symbol, named after the current node. The caller must bind it.
  Dim makeSymbol(bool isSize = true);
  /// Returns a data-dependent symbol for the element at the row-major `position` of an integer or
  /// boolean `tensor`. With `isSize`, a negative element is read as 0.
  Dim bindElement(Value tensor, int64_t position, bool isSize);
  /// Requires `size` not to be negative, and returns the form of it to use in a type. A formula
  /// that contains data-dependent values is bound to a new size symbol, since passes do not see
  /// shape checks, and could not tell that it is not negative. With `mustName`, any data-dependent
  /// formula is bound to one, which keeps the formulas built from it short.
  Dim requireSize(const Dim &size, const Twine &rule, bool mustName = false);
  /// Returns `size`, which must not be negative, or a symbol bound to it if its formula is long.
  /// Formulas that spell out a conditional would otherwise grow exponentially along a graph.
  Dim shorten(const Dim &size);
  /// Returns a data-dependent size that is bound to `formula`, which must not be negative.
  Dim bindFormula(const Dim &formula);

  /// Requires two sizes to be equal, and returns the simpler of their formulas.
  Dim requireEqual(const Dim &lhs, const Dim &rhs, const Twine &rule);
  /// Requires two sizes to be equal unless `waiver` is 0. The usual variant assumes that they are.
  void requireEqualUnlessZero(const Dim &lhs, const Dim &rhs, const Dim &waiver, const Twine &rule);
  void requireUnequal(const Dim &lhs, const Dim &rhs, const Twine &rule);
  void requireLessOrEqual(const Dim &lhs, const Dim &rhs, const Twine &rule);
  /// Requires two sizes to be equal or one of them to be 1, and returns the size that they
  /// broadcast to.
  Dim requireBroadcast(const Dim &lhs, const Dim &rhs, const Twine &rule);
  /// Requires `size`, which is not known to be 1, to be `target` or 1. Returns true if only a run
  /// can tell which, and false if they are now known to be equal.
  bool requireStretch(const Dim &size, const Dim &target, const Twine &rule);

  /// Whether `lhs <= rhs` holds from here on, by a proof or by an assumption of the usual variant.
  bool assumeLessOrEqual(const Dim &lhs, const Dim &rhs, const Twine &rule);
  /// Whether two sizes are equal from here on, by a proof or by an assumption. It assumes nothing
  /// unless a general variant is there for the other runs.
  bool speculateEqual(const Dim &lhs, const Dim &rhs, const Twine &rule);
  /// Whether each element of an integer `tensor` is `value` from here on, by such an assumption. A
  /// run checks that once, however many nodes ask.
  bool speculateElements(Value tensor, const Dim &value, const Twine &rule);
  /// Whether two sizes are equal in this variant, where that decides a rank.
  bool chooseRank(const Dim &lhs, const Dim &rhs, const RankChoice &choice);

  /// Records, with no shape check, that `size` is not negative.
  void noteNonNegative(const Dim &size);
  /// Returns `max(value, 0)` and `max(-value, 0)`. If a later shape check shows that `value` is not
  /// negative, `resolve` simplifies both. PyTorch computes the sizes of a convolution's result
  /// ahead of the convolution, whose check is what gives their sign.
  std::pair<Dim, Dim> splitBySign(const Dim &value);

  /// Rewrites `dim` with the equalities that have been required so far.
  Dim resolve(const Dim &dim) const;
  /// Returns `value` with each size in its type resolved, through a `df.rebind` if any changes.
  Value resolve(Value value) const;

  /// Whether `lhs <= rhs` can be proved, from the formulas and at most one recorded fact.
  bool isLessOrEqual(const Dim &lhs, const Dim &rhs) const;
  /// Whether `lhs < rhs` can be proved.
  bool isLess(const Dim &lhs, const Dim &rhs) const;
  /// The minimum, which is just one of the operands if the facts order them.
  Dim min(const Dim &lhs, const Dim &rhs) const;
  /// The maximum, which is just one of the operands if the facts order them.
  Dim max(const Dim &lhs, const Dim &rhs) const;

  Variant &variant;
  /// The message of a refusal that only the sizes have caused, while it is being thrown.
  std::optional<std::string> contradiction;

private:
  [[noreturn]] void contradict(const Twine &reason);
  bool isUnequal(const Dim &lhs, const Dim &rhs) const;
  /// Whether `size` can be 1 while `target` is not.
  bool mayStretch(const Dim &size, const Dim &target) const;
  /// `requireEqual`, as an assumption of the usual variant.
  Dim assumeEqual(const Dim &lhs, const Dim &rhs, const Twine &rule);
  /// Makes `resolve` replace `atom` with `simpler` from now on.
  void replace(const Dim &atom, const Dim &simpler);
  /// Replaces the parts of each value in `unknownSigns` that is now known not to be negative.
  void settleSigns();
  void emitShapeCheck(Predicate predicate, const Dim &lhs, const Dim &rhs, const Twine &rule,
                      ArrayRef<Dim> unlessOne = {});

  GraphBuilder &graph;
  /// Whether the shape checks that are emitted now are assumptions.
  bool isAssuming = false;
  struct {
    /// What `resolve` substitutes for each atom.
    std::map<Dim, Dim> replacements;
    /// The symbol that `requireSize` has bound to each formula.
    std::map<Dim, Dim> names;
    /// Formulas that are known to be at least 0. `a <= b` is stored as `b - a`.
    std::set<Dim> nonNegative;
    /// The values that `splitBySign` could not decide, in order.
    std::vector<Dim> unknownSigns;
    /// The pairs that already have a shape check.
    std::set<std::pair<Dim, Dim>> equalities, inequalities, stretches;
    /// The tensors whose elements are all known to be one size.
    SmallVector<std::pair<Value, Dim>, 1> uniformTensors;
  } known;
  /// The sizes of all the inputs' axes, in order.
  Shape inputSizes;
  /// The symbol names in use, each with the next suffix to try after it.
  llvm::StringMap<int> nameCounts;
};

} // namespace dropforge

#endif
