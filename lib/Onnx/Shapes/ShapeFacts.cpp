#include "lib/Onnx/Shapes/ShapeFacts.h"

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "lib/Onnx/Refusal.h"

namespace dropforge {

bool hasDataDependentValue(const Dim &dim) {
  bool found = false;
  dim.forEachVariable(
      [&](const Atom &symbol) { found |= symbol.kind == Atom::DataDependentValue; });
  return found;
}

/// Ranks formulas for `requireEqual`, which keeps the one of lower rank. From the lowest: a number,
/// a symbol, a polynomial, and a division, `min` or `max`. All of those are known when a run
/// starts, and rank below the data-dependent ones: a size symbol, a formula, and a value symbol.
static int getComplexity(const Dim &dim) {
  const Atom *atom = dim.getAsAtom();
  if (dim.isDataDependent())
    return !atom || !atom->isVariable() ? 5 : atom->kind == Atom::DataDependentSize ? 4 : 6;
  return dim.isStatic() ? 0 : !atom ? 2 : atom->isVariable() ? 1 : 3;
}

void ShapeFacts::reserveNames(ArrayRef<Dim> inputSizes) {
  for (const Dim &size : inputSizes)
    size.forEachVariable([&](const Atom &symbol) { nameCounts[symbol.name] = 1; });
}

Dim ShapeFacts::makeSymbol(bool isSize) {
  std::string stem = getNodeName(graph.location).value_or("value").str(), name = stem;
  while (!nameCounts.try_emplace(name, 1).second)
    name = stem + "_" + std::to_string(nameCounts[stem]++);
  return isSize ? Dim::dataDependentSize(name) : Dim::dataDependentValue(name);
}

// The `df.bind` goes right after the tensor's definition, and not at the insertion point. It then
// dominates every use of the tensor, so that all readers of one element can share one symbol.
Dim ShapeFacts::bindElement(Value tensor, int64_t position, bool isSize) {
  for (Operation *user : tensor.getUsers())
    if (auto earlier = dyn_cast<BindOp>(user); earlier && earlier.getSource() == position &&
                                               isKnownNonNegative(earlier.getSymbol()) == isSize)
      return resolve(earlier.getSymbol());
  OpBuilder builder(tensor.getContext());
  builder.setInsertionPointAfterValue(tensor);
  Dim symbol = makeSymbol(isSize);
  BindOp::create(builder, graph.location, builder.getAttr<DimsAttr>(Shape{symbol, position}),
                 tensor);
  return symbol;
}

Dim ShapeFacts::requireSize(const Dim &size, const Twine &rule, bool mustName) {
  Dim formula = resolve(size);
  requireLessOrEqual(0, formula, rule);
  if (mustName ? !formula.isDataDependent() : !hasDataDependentValue(formula))
    return formula;
  if (auto found = known.names.find(formula); found != known.names.end())
    return resolve(found->second);
  Dim symbol = known.names[formula] = makeSymbol();
  BindOp::create(graph.builder, graph.location,
                 graph.builder.getAttr<DimsAttr>(Shape{symbol, formula}), nullptr);
  if (const Atom *atom = formula.getAsAtom(); atom && atom->isVariable())
    replace(formula, symbol);
  return symbol;
}

void ShapeFacts::replace(const Dim &atom, const Dim &simpler) {
  for (auto &[_, replacement] : known.replacements)
    replacement = replacement.substitute(atom, simpler);
  known.replacements[atom] = simpler;
}

Dim ShapeFacts::requireEqual(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  Dim simple = resolve(lhs), complex = resolve(rhs);
  if (simple == complex)
    return simple;
  if (isKnownLess(simple, complex) || isKnownLess(complex, simple))
    refuse("{0}: {1} is not {2}", rule.str(), simple.str(), complex.str());
  if (getComplexity(complex) < getComplexity(simple))
    std::swap(simple, complex);
  if (!known.equalities.insert({simple, complex}).second)
    return simple;

  // A slice of a table of 512 positions has the size `min(seq, 512)`. Requiring that to equal `seq`
  // means `seq <= 512`, which makes a clearer message and a more useful fact.
  const Atom *atom = complex.getAsAtom();
  if (atom && atom->kind == Atom::Min && (atom->lhs == simple || atom->rhs == simple))
    requireLessOrEqual(simple, atom->lhs == simple ? atom->rhs : atom->lhs, rule);
  else
    emitShapeCheck(Predicate::Eq, complex, simple, rule);

  // Only an atom can be substituted, and only by a formula that does not contain it.
  if (atom && simple.substitute(complex, 0) == simple)
    replace(complex, simple);
  return simple;
}

void ShapeFacts::requireUnequal(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  if (!isLess(lhs, rhs) && !isLess(rhs, lhs))
    emitShapeCheck(Predicate::Ne, lhs, rhs, rule);
}

void ShapeFacts::requireLessOrEqual(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  Dim low = resolve(lhs), high = resolve(rhs);
  if (isLessOrEqual(low, high))
    return;
  if (low == 0 && isKnownLess(high, 0))
    refuse("{0}: {1} is below 0", rule.str(), high.str());
  if (isKnownLess(high, low))
    refuse("{0}: {1} is more than {2}", rule.str(), low.str(), high.str());
  emitShapeCheck(Predicate::Le, low, high, rule);
  assumeNonNegative(high - low);
}

void ShapeFacts::assumeNonNegative(const Dim &size) {
  if (!isKnownNonNegative(size))
    known.nonNegative.insert(size);
}

Dim ShapeFacts::resolve(const Dim &dim) const {
  if (known.replacements.empty())
    return dim;
  return dim.substitute([&](const Dim &atom) -> std::optional<Dim> {
    auto found = known.replacements.find(atom);
    return found == known.replacements.end() ? std::nullopt : std::optional(found->second);
  });
}

Value ShapeFacts::resolve(Value value) const {
  if (known.replacements.empty())
    return value;
  return graph.rebind(
      value, llvm::map_to_vector(getShape(value), [&](const Dim &dim) { return resolve(dim); }));
}

bool ShapeFacts::isLessOrEqual(const Dim &lhs, const Dim &rhs) const {
  if (isKnownLessOrEqual(lhs, rhs))
    return true;
  return !(lhs.isStatic() && rhs.isStatic()) &&
         llvm::any_of(known.nonNegative, [&](const Dim &fact) {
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

void ShapeFacts::emitShapeCheck(Predicate predicate, const Dim &lhs, const Dim &rhs,
                                const Twine &rule) {
  RequireOp::create(graph.builder, graph.location, predicate,
                    DimsAttr::get(graph.builder.getContext(), {lhs, rhs}), rule.str());
}

} // namespace dropforge
