// Symbolic integers: tensor dimensions, and the index expressions built from them.
//
// A `Dim` is a constant plus a sum of terms, and a term is a coefficient times a product of atoms.
// An atom is a symbol, a loop variable, or a function such as `floordiv` that did not simplify:
//
//     2*batch*seq + floordiv(height + 1, 2) + 3
//     ^^^^^^^^^^^   ^^^^^^^^^^^^^^^^^^^^^^^   ^
//     two atoms     one atom                  the constant
//
// MLIR's affine expressions cannot multiply or divide by a symbol, which a Reshape needs.

#ifndef DROPFORGE_IR_DIM_H
#define DROPFORGE_IR_DIM_H

#include "dropforge/IR/Support.h"

#include <compare>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace dropforge {

struct Atom;
struct Term;

/// An integer polynomial over atoms, kept in one canonical form so that `==` compares values.
/// Unequal forms may still be equal at run time: the `isKnown...` queries never guess.
class Dim {
public:
  Dim(int64_t value = 0) : constant(value) {}
  explicit Dim(std::shared_ptr<const Atom> atom);

  /// A size that is only known at run time. It is never negative.
  static Dim symbol(StringRef name);
  /// A size that depends on a tensor's contents, such as the number of nonzero elements. The op
  /// that binds it gives it its value in the middle of a run. It is never negative.
  static Dim dataDependentSize(StringRef name);
  /// An integer that is bound in the same way, but may be negative.
  static Dim dataDependentValue(StringRef name);
  /// A loop variable in [0, extent). Its bound lets divisions in index expressions cancel.
  static Dim index(StringRef name, const Dim &extent);
  /// The canonical form of a sum, with its `terms` sorted and merged.
  static Dim sum(int64_t constant, std::vector<Term> terms);

  bool isStatic() const { return !terms; }
  std::optional<int64_t> getStatic() const {
    return isStatic() ? std::optional(constant) : std::nullopt;
  }
  int64_t getConstantTerm() const { return constant; }
  ArrayRef<Term> getTerms() const;
  /// The atom, if this is exactly one.
  const Atom *getAsAtom() const;

  /// Calls `visit` on each symbol and loop variable, however deeply it is nested.
  void forEachVariable(function_ref<void(const Atom &)> visit) const;
  bool dependsOn(const Dim &variable) const;
  /// Whether it depends on a data-dependent symbol.
  bool isDataDependent() const;
  /// Replaces each atom for which `replace` returns a value, and simplifies.
  Dim substitute(function_ref<std::optional<Dim>(const Dim &atom)> replace) const;
  Dim substitute(const Dim &atom, const Dim &value) const;

  std::string str() const;

  friend std::strong_ordering operator<=>(const Dim &lhs, const Dim &rhs);
  friend bool operator==(const Dim &lhs, const Dim &rhs) { return std::is_eq(lhs <=> rhs); }

private:
  int64_t constant = 0;
  std::shared_ptr<const std::vector<Term>> terms;
};

/// A variable of the polynomial: a symbol, a loop variable, or a function that does not simplify.
struct Atom {
  enum Kind : uint8_t {
    Symbol,
    Index,
    DataDependentSize,
    DataDependentValue,
    FloorDiv,
    Min,
    Max,
    Broadcast
  };

  Kind kind;
  std::string name; ///< Of a symbol or an index.
  Dim lhs, rhs;     ///< The operands. An index keeps its extent in `lhs`.

  bool isDataDependent() const { return kind == DataDependentSize || kind == DataDependentValue; }
  bool isVariable() const { return kind == Symbol || kind == Index || isDataDependent(); }
  friend std::strong_ordering operator<=>(const Atom &, const Atom &) = default;
};

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient;
  SmallVector<std::shared_ptr<const Atom>, 2> factors;
};

Dim operator+(const Dim &lhs, const Dim &rhs);
Dim operator-(const Dim &lhs, const Dim &rhs);
Dim operator*(const Dim &lhs, const Dim &rhs);

/// Division assumes that a symbolic divisor is positive, and requires a static one to be.
Dim floorDiv(const Dim &numerator, const Dim &divisor);
Dim ceilDiv(const Dim &numerator, const Dim &divisor);
Dim mod(const Dim &numerator, const Dim &divisor);
Dim min(const Dim &lhs, const Dim &rhs);
Dim max(const Dim &lhs, const Dim &rhs);
/// The size that two axes broadcast to: the one that is not 1. If neither is, they must be equal.
Dim broadcast(const Dim &lhs, const Dim &rhs);

/// True only if the comparison can be proved for all values of the symbols.
bool isKnownNonNegative(const Dim &dim);
bool isKnownLessOrEqual(const Dim &lhs, const Dim &rhs);
bool isKnownLess(const Dim &lhs, const Dim &rhs);

using Shape = SmallVector<Dim, 4>;

llvm::hash_code hash_value(const Dim &dim);
inline llvm::hash_code hash_value(const Shape &shape) { return llvm::hash_combine_range(shape); }
raw_ostream &operator<<(raw_ostream &os, const Dim &dim);

/// The sizes that `dim` is the `broadcast` of, in order, or else `dim` itself.
Shape getBroadcastSizes(const Dim &dim);

Dim product(ArrayRef<Dim> dims);
inline bool isDataDependent(ArrayRef<Dim> dims) {
  return llvm::any_of(dims, std::mem_fn(&Dim::isDataDependent));
}
/// Prints as `[batch, 3, 224, 224]`.
std::string toString(ArrayRef<Dim> dims);
/// The values of `dims`, if all are static.
std::optional<SmallVector<int64_t>> getStatic(ArrayRef<Dim> dims);

/// The row-major position of `index` in `shape`.
Dim linearize(ArrayRef<Dim> index, ArrayRef<Dim> shape);
/// The index in `shape` of the element at a row-major `position`.
Shape delinearize(const Dim &position, ArrayRef<Dim> shape);

} // namespace dropforge

#endif
