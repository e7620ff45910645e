// The converter for If.
//
// If the condition is known at compile time, only the chosen branch is imported, in place.
//
// Otherwise the If becomes two `df.while` loops, one for each branch. The taken one runs once, and
// the other not at all, so the dialect needs no op, lowering or gradient for branches:
//
//     a = while (condition)  { yield then_branch }   // starts from placeholders
//     b = while (!condition) { yield else_branch }   // starts from a
//
// A loop that does not run returns what it started from, so `b` is the result either way.
//
// Branches whose results differ in rank cannot meet again, so each goes into a variant of its own.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/LoopBuilder.h"
#include "lib/Onnx/Ops/Shared/RaggedAxes.h"
#include "lib/Onnx/Ops/Shared/StackedSequence.h"
#include "lib/Onnx/Ops/Shared/Subgraph.h"
#include "lib/Onnx/Shapes/ShapeArithmetic.h"

namespace dropforge {
namespace {

constexpr std::array branchNames = {"then_branch", "else_branch"};

/// The two branches of an If, each of which is imported into the body of a future `df.while`.
class Branches {
public:
  explicit Branches(Node &node)
      : node(node), graph(node.graph), bodies{LoopBody(node), LoopBody(node)} {}

  /// Imports one branch. If the sizes or this variant's ranks make that impossible, returns why.
  /// Any other fault of the branch refuses the model.
  std::optional<std::string> import(size_t branch) {
    mlir::ScopedDiagnosticHandler ignore(graph.builder.getContext(), [&](Diagnostic &diagnostic) {
      if (node.facts.variant.isValidElsewhere &&
          diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error)
        node.facts.contradiction = toMessage(diagnostic).text;
      return success(node.facts.contradiction.has_value());
    });
    try {
      bodies[branch].fill([&] {
        results[branch] = importBody(node, branchNames[branch], {}, node.getOutputCount());
      });
    } catch (const AlreadyReported &) {
      if (!node.facts.contradiction)
        throw;
    }
    return std::exchange(node.facts.contradiction, std::nullopt);
  }

  /// Returns whether each result has one kind, rank and element type in both branches. Two
  /// sequences of different lengths are first turned into stacks, which makes them agree.
  bool reconcile() {
    for (auto [onTrue, onFalse] : llvm::zip(results[0], results[1])) {
      if (onTrue.isSequence() && onFalse.isSequence() &&
          (onTrue.tensor || onFalse.tensor || onTrue.items.size() != onFalse.items.size())) {
        bodies[0].fill([&] { onTrue = toStack(node, onTrue); });
        bodies[1].fill([&] { onFalse = toStack(node, onFalse); });
        if (onTrue.tensor && onFalse.tensor && onTrue.getItemRank() != onFalse.getItemRank())
          return false;
        bodies[0].fill([&] { matchLayout(onTrue, onFalse, bodies[1]); });
        bodies[1].fill([&] { matchLayout(onFalse, onTrue, bodies[0]); });
      }
      auto agree = [](Value x, Value y) {
        return getRank(x) == getRank(y) && getElementType(x) == getElementType(y);
      };
      if (onTrue.kind != onFalse.kind ||
          !llvm::equal(onTrue.getValues(), onFalse.getValues(), agree))
        return false;
    }
    return true;
  }

  /// Whether each tensor has one element type in both branches, as all variants of a model need.
  bool agreeInTypes() const {
    return llvm::equal(results[0], results[1], [](const OnnxValue &x, const OnnxValue &y) {
      return !x.tensor || !y.tensor || getElementType(x.tensor) == getElementType(y.tensor);
    });
  }

  /// Creates the two loops, and returns the If's results.
  Outputs build(Value condition) {
    // Each body yields false as its next condition, so it runs at most once.
    std::array<SmallVector<Value>, 2> yielded;
    for (auto [body, values, result] : llvm::zip(bodies, yielded, results)) {
      body.addArgument(condition.getType(), {});
      body.fill([&] { values.push_back(graph.splat(0, condition)); });
      for (OnnxValue &output : result)
        llvm::append_range(values, output.getValues());
    }
    // The first loop starts from placeholders. A size in which the branches differ is empty in the
    // placeholder, and becomes a data-dependent size of the result.
    SmallVector<Value> values = {condition};
    for (auto [onTrue, onFalse] : llvm::drop_begin(llvm::zip(yielded[0], yielded[1]))) {
      Shape shape = getShape(onTrue);
      std::set<size_t> varying;
      for (auto [axis, size, other] : llvm::enumerate(shape, getShape(onFalse)))
        if (size != other) {
          varying.insert(axis);
          size = 0;
        }
      values.push_back(graph.filled(0, shape, getElementType(onTrue)));
      for (LoopBody &body : bodies)
        body.addArgument(values.back().getType(), varying);
    }
    values = bodies[0].finish(values, yielded[0]);
    values[0] = graph.unary(UnaryKind::Not, condition);
    auto next = bodies[1].finish(values, yielded[1]).begin();
    for (OnnxValue &output : results[1])
      for (Value *place : output.getPlaces())
        *place = *++next;
    return results[1];
  }

private:
  /// Makes `sequence` a stack with all the ragged axes of the `other` branch's. An empty list,
  /// whose items have no type, takes that of the other's items.
  void matchLayout(OnnxValue &sequence, const OnnxValue &other, const LoopBody &otherBody) {
    sequence = sequence.tensor
                   ? makeRagged(graph, sequence, other.raggedAxes)
                   : makeEmptyStack(graph, other, std::bind_front(&LoopBody::isLocal, &otherBody));
  }

  Node &node;
  GraphBuilder &graph;
  std::array<LoopBody, 2> bodies;
  std::array<Outputs, 2> results;
};

/// Returns the condition's value in this variant, for an If whose branches differ in rank.
bool chooseBranch(Node &node, Value condition) {
  // PyTorch exports `squeeze` of a symbolic axis as an If on `size == 1`. Choosing by the size and
  // not by the boolean lets a run find its variant before any kernel starts.
  auto comparison = getViewedValue(condition).getDefiningOp<CompareOp>();
  if (comparison && comparison.getPredicate() == Predicate::Eq) {
    std::optional<Shape> lhs = matchDims(comparison.getLhs(), node.facts),
                         rhs = matchDims(comparison.getRhs(), node.facts);
    if (lhs && rhs)
      return node.chooseRank(lhs->front(), rhs->front(), 0);
  }
  // A variant takes one branch in all iterations, so a loop must not compute the condition.
  bool mayChange = !node.state.iterations.empty() &&
                   getViewedValue(condition).getParentBlock() != &node.state.body;
  if (node.facts.variant.isOnly || mayChange)
    node.refuseNonConstant(
        condition, "the branches differ in a result's rank, so the condition must be constant");
  return node.chooseRank(node.bindSize(condition), 1, 0, condition);
}

Outputs convertIf(Node &node) {
  Value condition = toCondition(node, node.getInput(0));
  auto importInPlace = [&](bool isTrue) {
    return importBody(node, branchNames[!isTrue], {}, node.getOutputCount());
  };
  if (std::optional<double> known = matchSplat(condition))
    return importInPlace(*known != 0);
  Branches branches(node);
  // A branch that does not fit the sizes fails only the runs that take it, as in ONNX Runtime.
  for (size_t branch : {0, 1})
    if (std::optional<std::string> reason = branches.import(branch)) {
      node.facts.requireEqual(node.bindSize(condition), int64_t(branch),
                              formatv("its {0} cannot run ({1})", branchNames[branch], *reason));
      return importInPlace(branch == 1);
    }
  if (branches.reconcile())
    return branches.build(condition);
  if (!branches.agreeInTypes())
    node.refuseNonConstant(
        condition, "the branches differ in a result's type, so the condition must be constant");
  return importInPlace(chooseBranch(node, condition));
}

} // namespace

void registerIfOps(OpRegistry &registry) { registry.add(onnxDomain, {"If", convertIf}); }

} // namespace dropforge
