#include "lib/Onnx/Shapes/DimLimits.h"

#include "lib/Onnx/Refusal.h"

namespace dropforge {
namespace {

constexpr int mostSymbolsInSize = 100, mostSymbolsInOperand = 1000, deepest = 100;
constexpr double mostTermsInProduct = 4096;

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
          "the formula for a size has {0} symbols, and the limit is {1}; fix dimensions with --dim",
          symbols, mostSymbols);
    if (getDepth(dim) > deepest)
      refuse("the formula for a size nests more than {0} deep, which is the limit; fix dimensions "
             "with --dim",
             deepest);
    terms *= double(std::max<size_t>(dim.getTerms().size() + (dim.getConstantTerm() != 0), 1));
  }
  if (terms > mostTermsInProduct)
    refuse(
        "a product of sizes has {0:f0} terms, and the limit is {1:f0}; fix dimensions with --dim",
        terms, mostTermsInProduct);
}

} // namespace

void checkFormulas(ArrayRef<Dim> shape) { check(shape, mostSymbolsInSize); }

void checkOperands(const Dim &lhs, const Dim &rhs) { check({lhs, rhs}, mostSymbolsInOperand); }

} // namespace dropforge
