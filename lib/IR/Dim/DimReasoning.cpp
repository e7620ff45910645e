// What can be proved about a Dim, and the operations that simplify by such proofs.

#include "dropforge/IR/Dim.h"

#include <cmath>
#include <numeric>
#include <set>

namespace dropforge {
namespace {

Dim makeAtom(Atom::Kind kind, const Dim &lhs, const Dim &rhs) {
  return Dim(std::make_shared<Atom>(Atom{kind, "", lhs, rhs}));
}

Dim toDim(const Term &term) { return Dim::sum(0, {term}); }

/// An upper bound on the absolute value of the constant and of each coefficient.
double getMagnitude(const Dim &dim) {
  double magnitude = std::abs(double(dim.getConstantTerm()));
  for (const Term &term : dim.getTerms())
    magnitude += std::abs(double(term.coefficient));
  return magnitude;
}

/// Proves a polynomial non-negative by replacing atoms with their bounds. The search is cut off
/// after a fixed number of steps; failing to prove is always safe.
class SignProver {
public:
  bool prove(const Dim &dim) {
    auto isHarmless = [&](const Term &term) { return term.coefficient > 0 && proveFactors(term); };
    if (dim.getConstantTerm() >= 0 && llvm::all_of(dim.getTerms(), isHarmless))
      return true;
    for (const Term &term : dim.getTerms())
      for (size_t factor = 0; factor < term.factors.size(); ++factor)
        if (hasBound(*term.factors[factor], term.coefficient < 0))
          return --steps > 0 && proveByBound(dim, term, factor);
    return false;
  }

private:
  /// Whether an atom can be replaced by a bound. A loop variable's lower bound, 0, needs no search.
  static bool hasBound(const Atom &atom, bool upper) {
    return atom.kind == Atom::Min || atom.kind == Atom::Max || (upper && atom.kind == Atom::Index);
  }

  /// Proves `dim` non-negative with one `factor` of `term` replaced by its least favourable bound.
  bool proveByBound(const Dim &dim, const Term &term, size_t factor) {
    const Atom &atom = *term.factors[factor];
    Term others = term;
    others.factors.erase(others.factors.begin() + factor);
    if (!proveFactors(others))
      return false;
    auto proveWith = [&](const Dim &bound) {
      bool mayWrap =
          getMagnitude(dim) + getMagnitude(toDim(others)) * getMagnitude(bound) >= 0x1p62;
      return !mayWrap && prove(dim - toDim(term) + toDim(others) * bound);
    };
    if (atom.kind == Atom::Index)
      return proveWith(atom.lhs - 1);
    // Either operand bounds a minimum from above, but it takes both to bound it from below.
    if ((atom.kind == Atom::Min) == (term.coefficient < 0))
      return proveWith(atom.lhs) || proveWith(atom.rhs);
    return proveWith(atom.lhs) && proveWith(atom.rhs);
  }

  /// Whether each atom of `term` is non-negative.
  bool proveFactors(const Term &term) {
    return llvm::all_of(term.factors, [&](const auto &atom) {
      if (atom->isVariable())
        return atom->kind != Atom::DataDependentValue;
      if (atom->kind == Atom::FloorDiv)
        return prove(atom->lhs);
      return atom->kind == Atom::Max ? prove(atom->lhs) || prove(atom->rhs)
                                     : prove(atom->lhs) && prove(atom->rhs);
    });
  }

  int steps = 64;
};

Term getLeadingTerm(const Dim &dim) {
  return dim.isStatic() ? Term{dim.getConstantTerm(), {}} : dim.getTerms().front();
}

/// The quotient of two terms, if the division is exact.
std::optional<Dim> divideTerm(Term term, const Term &divisor) {
  if (divisor.coefficient <= 0 || term.coefficient % divisor.coefficient != 0)
    return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const auto &atom : divisor.factors) {
    auto *found = llvm::find_if(term.factors, [&](const auto &other) { return *other == *atom; });
    if (found == term.factors.end())
      return std::nullopt;
    term.factors.erase(found);
  }
  return toDim(term);
}

/// Polynomial long division: `numerator == quotient * divisor + remainder`.
std::pair<Dim, Dim> divide(Dim numerator, const Dim &divisor) {
  Dim quotient = 0, remainder = 0;
  Term leading = getLeadingTerm(divisor);
  while (numerator != 0) {
    Term term = getLeadingTerm(numerator);
    std::optional<Dim> part = divideTerm(term, leading);
    if (!part && numerator.isStatic() && divisor.isStatic())
      part = llvm::divideFloorSigned(term.coefficient, leading.coefficient);
    if (part && *part != 0) {
      quotient = quotient + *part;
      numerator = numerator - *part * divisor;
    } else {
      remainder = remainder + toDim(term);
      numerator = numerator - toDim(term);
    }
  }
  return {quotient, remainder};
}

/// Whether `dim` is known to lie in [0, bound).
bool isKnownBelow(const Dim &dim, const Dim &bound) {
  return isKnownNonNegative(dim) && isKnownLess(dim, bound);
}

/// Divides what `divide` left over by a static divisor.
Dim floorDivRemainder(const Dim &remainder, int64_t divisor) {
  // (8*i + lane) / 32 is i / 4, since the lane stays below 8.
  for (const Term &term : remainder.getTerms()) {
    int64_t common = std::gcd(term.coefficient % divisor, divisor);
    if (common == 1)
      continue;
    auto [coarse, fine] = divide(remainder, common);
    if (isKnownBelow(fine, common))
      return floorDiv(coarse, divisor / common);
  }
  // (x/2 + 1) / 2 is (x + 2) / 4, so that stacked strides do not nest.
  Dim constant = remainder.getConstantTerm(), inner = remainder - constant;
  if (const Atom *atom = inner.getAsAtom(); atom && atom->kind == Atom::FloorDiv)
    if (int64_t merged = 0;
        atom->rhs.isStatic() && !llvm::MulOverflow(atom->rhs.getConstantTerm(), divisor, merged))
      return floorDiv(atom->lhs + constant * atom->rhs, merged);
  return makeAtom(Atom::FloorDiv, remainder, divisor);
}

} // namespace

Dim floorDiv(const Dim &numerator, const Dim &divisor) {
  assert((!divisor.isStatic() || divisor.getConstantTerm() > 0) && "divisors are positive");
  auto [quotient, remainder] = divide(numerator, divisor);
  if (remainder == 0 || isKnownBelow(remainder, divisor))
    return quotient;
  if (divisor.isStatic())
    return quotient + floorDivRemainder(remainder, divisor.getConstantTerm());
  return quotient + makeAtom(Atom::FloorDiv, remainder, divisor);
}

Dim ceilDiv(const Dim &numerator, const Dim &divisor) {
  auto [quotient, remainder] = divide(numerator, divisor);
  return remainder == 0 ? quotient : floorDiv(numerator + divisor - 1, divisor);
}

Dim mod(const Dim &numerator, const Dim &divisor) {
  return numerator - floorDiv(numerator, divisor) * divisor;
}

Dim min(const Dim &lhs, const Dim &rhs) {
  if (isKnownLessOrEqual(lhs, rhs))
    return lhs;
  if (isKnownLessOrEqual(rhs, lhs))
    return rhs;
  return makeAtom(Atom::Min, std::max(lhs, rhs), std::min(lhs, rhs));
}

Dim max(const Dim &lhs, const Dim &rhs) {
  if (isKnownLessOrEqual(rhs, lhs))
    return lhs;
  if (isKnownLessOrEqual(lhs, rhs))
    return rhs;
  return makeAtom(Atom::Max, std::max(lhs, rhs), std::min(lhs, rhs));
}

Shape getBroadcastSizes(const Dim &dim) {
  const Atom *atom = dim.getAsAtom();
  if (!atom || atom->kind != Atom::Broadcast)
    return {dim};
  Shape sizes = getBroadcastSizes(atom->lhs);
  sizes.push_back(atom->rhs);
  return sizes;
}

// The canonical form is a chain over the sorted sizes, so it does not depend on their grouping.
Dim broadcast(const Dim &lhs, const Dim &rhs) {
  std::set<Dim> sizes;
  for (const Dim &side : {lhs, rhs})
    llvm::copy(getBroadcastSizes(side), std::inserter(sizes, sizes.end()));
  Dim result = 1;
  for (const Dim &size : sizes) {
    if (size != 1 && size.isStatic())
      return size;
    result = result == 1 ? size : makeAtom(Atom::Broadcast, result, size);
  }
  return result;
}

bool isKnownNonNegative(const Dim &dim) { return SignProver().prove(dim); }

bool isKnownLessOrEqual(const Dim &lhs, const Dim &rhs) {
  int64_t difference = 0;
  if (llvm::SubOverflow(rhs.getConstantTerm(), lhs.getConstantTerm(), difference))
    return lhs.isStatic() && rhs.isStatic() && lhs < rhs;
  return isKnownNonNegative(rhs - lhs);
}

bool isKnownLess(const Dim &lhs, const Dim &rhs) {
  return lhs.getConstantTerm() != INT64_MAX && isKnownLessOrEqual(lhs + 1, rhs);
}

} // namespace dropforge
