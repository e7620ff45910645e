#include "lib/Onnx/ShapeFacts.h"

#include "lib/Onnx/Refusal.h"

namespace dropforge {

/// Orders spellings from the simplest: a number, a symbol, a polynomial, a function.
static int getComplexity(const Dim &dim) {
  const Atom *atom = dim.getAsAtom();
  return dim.isStatic() ? 0 : !atom ? 2 : atom->isVariable() ? 1 : 3;
}

Dim ShapeFacts::requireEqual(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  Dim simple = resolve(lhs), complex = resolve(rhs);
  if (simple == complex)
    return simple;
  if (isKnownLess(simple, complex) || isKnownLess(complex, simple))
    refuse("{0}: {1} is not {2}", rule.str(), simple.str(), complex.str());
  if (getComplexity(complex) < getComplexity(simple))
    std::swap(simple, complex);
  if (!equalities.insert({simple, complex}).second)
    return simple;

  // `min(seq, 512) == seq` is how a slice of a table says `seq <= 512`.
  const Atom *atom = complex.getAsAtom();
  if (atom && atom->kind == Atom::Min && (atom->lhs == simple || atom->rhs == simple))
    requireLessOrEqual(simple, atom->lhs == simple ? atom->rhs : atom->lhs, rule);
  else
    emitGuard(Predicate::Eq, complex, simple, rule);

  if (atom && simple.substitute(complex, 0) == simple) {
    for (auto &[_, replacement] : replacements)
      replacement = replacement.substitute(complex, simple);
    replacements[complex] = simple;
  }
  return simple;
}

void ShapeFacts::requireUnequal(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  if (!isLess(lhs, rhs) && !isLess(rhs, lhs))
    emitGuard(Predicate::Ne, lhs, rhs, rule);
}

void ShapeFacts::requireLessOrEqual(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  Dim low = resolve(lhs), high = resolve(rhs);
  if (isLessOrEqual(low, high))
    return;
  if (isKnownLess(high, low))
    refuse("{0}: {1} is more than {2}", rule.str(), low.str(), high.str());
  emitGuard(Predicate::Le, low, high, rule);
  noteSize(high - low);
}

void ShapeFacts::noteSize(const Dim &size) {
  if (!isKnownNonNegative(size))
    nonNegative.insert(size);
}

Dim ShapeFacts::resolve(const Dim &dim) const {
  if (replacements.empty())
    return dim;
  return dim.substitute([&](const Dim &atom) -> std::optional<Dim> {
    auto found = replacements.find(atom);
    return found == replacements.end() ? std::nullopt : std::optional(found->second);
  });
}

Value ShapeFacts::resolve(Value value) const {
  if (replacements.empty())
    return value;
  return graph.rebind(
      value, llvm::map_to_vector(getShape(value), [&](const Dim &dim) { return resolve(dim); }));
}

bool ShapeFacts::isLessOrEqual(const Dim &lhs, const Dim &rhs) const {
  if (isKnownLessOrEqual(lhs, rhs))
    return true;
  return !(lhs.isStatic() && rhs.isStatic()) && llvm::any_of(nonNegative, [&](const Dim &fact) {
    int64_t unused = 0;
    return !llvm::SubOverflow(rhs.getConstantTerm(), fact.getConstantTerm(), unused) &&
           isKnownLessOrEqual(lhs, rhs - fact);
  });
}

bool ShapeFacts::isLess(const Dim &lhs, const Dim &rhs) const {
  return lhs.getConstantTerm() != INT64_MAX && isLessOrEqual(lhs + 1, rhs);
}

Dim ShapeFacts::min(const Dim &lhs, const Dim &rhs) const {
  return isLessOrEqual(lhs, rhs) ? lhs : isLessOrEqual(rhs, lhs) ? rhs : dropforge::min(lhs, rhs);
}

Dim ShapeFacts::max(const Dim &lhs, const Dim &rhs) const {
  return isLessOrEqual(rhs, lhs) ? lhs : isLessOrEqual(lhs, rhs) ? rhs : dropforge::max(lhs, rhs);
}

void ShapeFacts::emitGuard(Predicate predicate, const Dim &lhs, const Dim &rhs, const Twine &rule) {
  RequireOp::create(graph.builder, graph.location, predicate,
                    DimsAttr::get(graph.builder.getContext(), {lhs, rhs}), rule.str());
}

} // namespace dropforge
