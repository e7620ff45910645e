#include "passes/TypicalSizes.h"

#include <cmath>

namespace dropforge {

static double estimateAtom(const Atom &atom) {
  constexpr double typicalSymbol = 64;
  if (atom.isVariable())
    return typicalSymbol;
  double lhs = estimateSize(atom.lhs), rhs = estimateSize(atom.rhs);
  if (atom.kind == Atom::FloorDiv)
    return std::floor(lhs / std::max(rhs, 1.0));
  return atom.kind == Atom::Min ? std::min(lhs, rhs) : std::max(lhs, rhs);
}

double estimateSize(const Dim &size) {
  auto sum = double(size.getConstantTerm());
  for (const Term &term : size.getTerms()) {
    auto product = double(term.coefficient);
    for (const auto &factor : term.factors)
      product *= estimateAtom(*factor);
    sum += product;
  }
  return sum;
}

} // namespace dropforge
