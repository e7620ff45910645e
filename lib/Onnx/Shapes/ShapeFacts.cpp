#include "lib/Onnx/Shapes/ShapeFacts.h"

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "lib/Onnx/Refusal.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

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

static int countSymbols(const Dim &dim) {
  int count = 0;
  dim.forEachVariable([&](const Atom &) { ++count; });
  return count;
}

void ShapeFacts::reserveNames(ArrayRef<Dim> shape) {
  llvm::append_range(inputSizes, shape);
  for (const Dim &size : shape)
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
  return bindFormula(formula);
}

Dim ShapeFacts::shorten(const Dim &size) {
  constexpr int mostSymbols = 24;
  return countSymbols(size) > mostSymbols || hasDataDependentValue(size) ? bindFormula(size) : size;
}

Dim ShapeFacts::bindFormula(const Dim &formula) {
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
    contradict(rule + ": " + simple.str() + " is not " + complex.str());
  // Of two equal axes of the inputs, a general variant keeps the first one's symbol. Otherwise the
  // batch would have another name in each layer that reads a cache.
  auto rank = [&](const Dim &size) {
    auto position = variant.isGeneral ? llvm::find(inputSizes, size) - inputSizes.begin() : 0;
    return std::tuple(getComplexity(size), getBroadcastSizes(size).size(), position);
  };
  if (rank(complex) < rank(simple))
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

void ShapeFacts::requireEqualUnlessZero(const Dim &lhs, const Dim &rhs, const Dim &waiver,
                                        const Twine &rule) {
  if (resolve(lhs) == resolve(rhs))
    return;
  if (variant.isGeneral)
    emitShapeCheck(Predicate::Eq, resolve(lhs), resolve(rhs), rule, waiver + 1);
  else
    assumeEqual(lhs, rhs, rule);
}

void ShapeFacts::requireUnequal(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  if (isUnequal(lhs, rhs))
    return;
  emitShapeCheck(Predicate::Ne, lhs, rhs, rule);
  known.inequalities.insert({lhs, rhs});
}

bool ShapeFacts::isUnequal(const Dim &lhs, const Dim &rhs) const {
  // An even number is not 1: no sum of terms is a number that their coefficients' GCD leaves over.
  Dim difference = lhs - rhs;
  int64_t divisor = 0;
  for (const Term &term : difference.getTerms())
    divisor = std::gcd(divisor, term.coefficient == INT64_MIN ? 1 : term.coefficient);
  return (divisor > 1 && difference.getConstantTerm() % divisor != 0) ||
         known.inequalities.contains({lhs, rhs}) || isLess(lhs, rhs) || isLess(rhs, lhs);
}

bool ShapeFacts::mayStretch(const Dim &size, const Dim &target) const {
  if (isUnequal(size, 1))
    return false;
  // Find the sizes that are 1 whenever `size` is, and see whether they make `target` 1 too.
  Shape ones = {size};
  for (size_t next = 0; next < ones.size(); ++next) {
    Dim one = ones[next];
    const Atom *atom = one.getAsAtom();
    if (atom && atom->kind == Atom::Broadcast)
      ones.append({atom->lhs, atom->rhs});
    else if (atom && atom->kind == Atom::Min && (isLess(1, atom->lhs) || isLess(1, atom->rhs)))
      ones.push_back(isLess(1, atom->lhs) ? atom->rhs : atom->lhs);
  }
  auto toOne = [&](const Dim &part) {
    return llvm::is_contained(ones, part) ? std::optional<Dim>(1) : std::nullopt;
  };
  return !toOne(target) && target.substitute(toOne) != 1;
}

bool ShapeFacts::requireStretch(const Dim &given, const Dim &wanted, const Twine &rule) {
  Dim size = resolve(given), target = resolve(wanted);
  if (!mayStretch(size, target)) {
    requireEqual(size, target, rule);
    return false;
  }
  // Even the usual variant stretches a data-dependent size, which is often 1. A run that failed an
  // assumption about one would have to start again.
  if (!variant.isGeneral && (!size.isDataDependent() || target.isDataDependent())) {
    assumeEqual(size, target, rule);
    return false;
  }
  if (known.stretches.insert({size, target}).second)
    emitShapeCheck(Predicate::Eq, size, target, rule, size);
  return true;
}

Dim ShapeFacts::requireBroadcast(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  Dim left = resolve(lhs), right = resolve(rhs);
  if (left == 1 || right == 1 || left == right)
    return left == 1 ? right : left;
  bool stretchesLeft = mayStretch(left, right), stretchesRight = mayStretch(right, left);
  if (!stretchesLeft && !stretchesRight)
    return requireEqual(left, right, rule);
  if (!variant.isGeneral && left.isDataDependent() == right.isDataDependent())
    return assumeEqual(left, right, rule);
  if (!variant.isGeneral && (left.isDataDependent() ? stretchesRight : stretchesLeft)) {
    llvm::SaveAndRestore assuming(isAssuming, true);
    variant.hasAssumptions = true;
    auto [size, target] = left.isDataDependent() ? std::pair(left, right) : std::pair(right, left);
    requireStretch(size, target, rule);
    return resolve(target);
  }
  Dim both = resolve(broadcast(left, right));
  if (!stretchesLeft || !stretchesRight || both == left || both == right) {
    auto [size, target] = !stretchesRight || (stretchesLeft && both == right)
                              ? std::pair(left, right)
                              : std::pair(right, left);
    requireStretch(size, target, rule);
    return resolve(target);
  }
  if (!known.stretches.contains({left, both}) || !known.stretches.contains({right, both}))
    emitShapeCheck(Predicate::Eq, left, right, rule, {left, right});
  both = shorten(both);
  known.stretches.insert({{left, both}, {right, both}});
  return both;
}

Dim ShapeFacts::assumeEqual(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  llvm::SaveAndRestore assuming(isAssuming, true);
  variant.hasAssumptions = true;
  return requireEqual(lhs, rhs, rule);
}

bool ShapeFacts::assumeLessOrEqual(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  Dim low = resolve(lhs), high = resolve(rhs);
  if (isLessOrEqual(low, high))
    return true;
  if (variant.isGeneral || isLess(high, low))
    return false;
  llvm::SaveAndRestore assuming(isAssuming, true);
  variant.hasAssumptions = true;
  requireLessOrEqual(low, high, rule);
  return true;
}

bool ShapeFacts::speculateEqual(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  Dim left = resolve(lhs), right = resolve(rhs);
  if (left != right && (!variant.hasFallback || isUnequal(left, right)))
    return false;
  if (left != right)
    assumeEqual(left, right, rule);
  return true;
}

bool ShapeFacts::speculateElements(Value tensor, const Dim &value, const Twine &rule) {
  if (!variant.hasFallback)
    return false;
  Value source = getViewedValue(tensor);
  if (llvm::any_of(known.uniformTensors, [&](const auto &fact) {
        return fact.first == source && resolve(fact.second) == resolve(value);
      }))
    return true;
  Value numbers = graph.toIndices(tensor);
  Value differs = graph.compare(Predicate::Ne, numbers, graph.splatSize(value, numbers));
  Value count = graph.reduceAll(ReduceKind::Sum, graph.toIndices(differs));
  assumeEqual(bindElement(count, 0, /*isSize=*/true), 0, rule);
  known.uniformTensors.emplace_back(source, value);
  return true;
}

bool ShapeFacts::chooseRank(const Dim &lhs, const Dim &rhs, const RankChoice &choice) {
  Dim left = resolve(lhs), right = resolve(rhs);
  if (left == right || isUnequal(left, right))
    return left == right;
  if (llvm::none_of(variant.choices,
                    [&](const RankChoice &own) { return own.name == choice.name; }))
    variant.choices.push_back(choice);
  llvm::SaveAndRestore assuming(isAssuming, true);
  bool isEqual = variant.taken.contains(choice.name);
  std::string rule = formatv("the rank of its result depends on the condition '{0}', and no "
                             "variant of the module has this run's ranks",
                             choice.name);
  if (isEqual)
    requireEqual(left, right, rule);
  else
    requireUnequal(left, right, rule);
  return isEqual;
}

void ShapeFacts::requireLessOrEqual(const Dim &lhs, const Dim &rhs, const Twine &rule) {
  Dim low = resolve(lhs), high = resolve(rhs);
  if (isLessOrEqual(low, high))
    return;
  if (low == 0 && isKnownLess(high, 0))
    contradict(rule + ": " + high.str() + " is below 0");
  if (isKnownLess(high, low))
    contradict(rule + ": " + low.str() + " is more than " + high.str());
  emitShapeCheck(Predicate::Le, low, high, rule);
  noteNonNegative(high - low);
  settleSigns();
}

std::pair<Dim, Dim> ShapeFacts::splitBySign(const Dim &value) {
  Dim positive = max(value, 0), negative = max(0 - value, 0);
  if (positive != 0 && negative != 0 && !value.isDataDependent() &&
      !llvm::is_contained(known.unknownSigns, value))
    known.unknownSigns.push_back(value);
  return {positive, negative};
}

void ShapeFacts::settleSigns() {
  llvm::erase_if(known.unknownSigns, [&](const Dim &original) {
    Dim value = resolve(original);
    if (!isLessOrEqual(0, value))
      return false;
    // Formulas that were resolved in the meantime have the newer form.
    for (const Dim &form : {original, value})
      for (const auto &[part, simpler] : {std::pair(form, value), std::pair(0 - form, Dim(0))})
        if (Dim clamped = dropforge::max(part, 0); clamped != part && clamped.getAsAtom())
          replace(clamped, simpler);
    return true;
  });
}

void ShapeFacts::noteNonNegative(const Dim &size) {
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

void ShapeFacts::contradict(const Twine &reason) {
  contradiction = withLocation(graph.location, reason);
  refuse("{0}", reason.str());
}

void ShapeFacts::emitShapeCheck(Predicate predicate, const Dim &lhs, const Dim &rhs,
                                const Twine &rule, ArrayRef<Dim> unlessOne) {
  OpBuilder &builder = graph.builder;
  RequireOp::create(builder, graph.location, predicate, builder.getAttr<DimsAttr>(Shape{lhs, rhs}),
                    rule.str(), unlessOne.empty() ? nullptr : builder.getAttr<DimsAttr>(unlessOne),
                    isAssuming);
}

} // namespace dropforge
