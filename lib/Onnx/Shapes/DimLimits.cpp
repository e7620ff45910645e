#include "lib/Onnx/Shapes/DimLimits.h"

#include "lib/Onnx/Refusal.h"

namespace dropforge {
namespace {

constexpr int mostSymbolsInSize = 100, mostSymbolsInOperand = 1000, deepest = 100;
constexpr double mostTermsInProduct = 4096;

/// How deeply divisions, `min` and `max` nest in `dim`.
int getDepth(const Dim &dim) {
  int depth = 0;
  for (const Term &term : dim.getTerms())
    for (const auto &atom : term.factors)
      if (!atom->isVariable())
        depth = std::max({depth, 1 + getDepth(atom->lhs), 1 + getDepth(atom->rhs)});
  return depth;
}

void check(ArrayRef<Dim> factors, int mostSymbols) {
  double terms = 1;
  for (const Dim &dim : factors) {
    int symbols = 0;
    dim.forEachVariable([&](const Atom &) { ++symbols; });
    if (symbols > mostSymbols)
      refuse(
          DiagnosticCode::LimitExceeded,
          "the formula for a size has {0} symbols, and the limit is {1}; fix dimensions with {2}",
          symbols, mostSymbols, FixIt(OptionId::dims));
    if (getDepth(dim) > deepest)
      refuse(DiagnosticCode::LimitExceeded,
             "the formula for a size nests more than {0} deep, which is the limit; fix dimensions "
             "with {1}",
             deepest, FixIt(OptionId::dims));
    terms *= double(std::max<size_t>(dim.getTerms().size() + (dim.getConstantTerm() != 0), 1));
  }
  if (terms > mostTermsInProduct)
    refuse(DiagnosticCode::LimitExceeded,
           "a product of sizes has {0:f0} terms, and the limit is {1:f0}; fix dimensions with {2}",
           terms, mostTermsInProduct, FixIt(OptionId::dims));
}

} // namespace

void checkShapeFormulas(ArrayRef<Dim> shape) { check(shape, mostSymbolsInSize); }

void checkOperandFormulas(const Dim &lhs, const Dim &rhs) {
  check({lhs, rhs}, mostSymbolsInOperand);
}

} // namespace dropforge
