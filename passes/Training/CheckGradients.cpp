// Adds the element checks that keep a NaN or an infinity out of the training state. A backward pass
// writes only pending buffers, and the runtime discards those if any check fails.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Scatter.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"

namespace dropforge {

#define GEN_PASS_DEF_CHECKGRADIENTS
#include "dropforge/Passes/Training.h.inc"

namespace {

/// Puts a `df.check` between a value and the function's result that returns it.
class Checker {
public:
  explicit Checker(func::FuncOp function)
      : body(function.front()), builder(function.getContext()),
        graph(builder, builder.getUnknownLoc()) {}

  /// Checks that `result` is finite. If `earlier` is given, the check is placed after it too.
  void checkFinite(OpOperand &result, const Twine &what, Value earlier = nullptr) {
    OpOperand &use = skipViews(result);
    insertAfter(use.get(), earlier);
    insertCheck(use, graph.isFinite(use.get()), what + " is not finite, but {f}");
  }

  /// Checks that the gradient of the parameter `name` is within the limit, which NaN is not.
  void checkGradient(OpOperand &result, StringRef name) {
    OpOperand *use = &skipViews(result);
    Value limit = getLimit(getElementType(use->get()));
    // An embedding's gradient is a scatter of a few rows into a large table of zeros. Nothing fuses
    // after a scatter, so a check of its result would read the whole table. The rows are checked
    // instead, against the limit divided by their number, which bounds any sum of them.
    if (auto scatter = use->get().getDefiningOp<ScatterOp>();
        scatter && scatter.getKind() == ScatterKind::Add && matchSplat(scatter.getBase()) == 0) {
      use = &skipViews(scatter.getUpdatesMutable());
      builder.setInsertionPoint(scatter);
      Dim rows = getElementCount(scatter.getIndices().front());
      if (rows.isDataDependent())
        use = &scatter.getUpdatesMutable();
      else
        builder.setInsertionPointAfterValue(limit);
      limit = graph.div(limit, graph.size(rows, getElementType(limit)));
    }
    insertAfter(use->get(), limit);
    Value magnitude = graph.unary(UnaryKind::Abs, use->get());
    insertCheck(*use, graph.compare(Predicate::Le, magnitude, limit),
                "the gradient of " + quote(name) +
                    " is not finite, or too large to use: it has {f}");
  }

private:
  /// Follows `use` back through views, so that the check directly reads the op that computes the
  /// value, and joins that op's kernel.
  static OpOperand &skipViews(OpOperand &use) {
    Operation *producer = use.get().getDefiningOp();
    return isa_and_nonnull<ReshapeOp, RebindOp>(producer) ? skipViews(producer->getOpOperand(0))
                                                          : use;
  }

  /// Sets the insertion point directly after the later of two values. A kernel runs where its last
  /// op stands, so a check at the end of the function would delay the kernel that it fuses into.
  /// That would keep the kernel's operands live for longer, and delay the gradient's allreduce.
  void insertAfter(Value value, Value other) {
    Operation *first = value.getDefiningOp(), *second = other ? other.getDefiningOp() : nullptr;
    builder.setInsertionPointAfterValue(
        second && (!first || first->isBeforeInBlock(second)) ? other : value);
  }

  void insertCheck(OpOperand &use, Value condition, const Twine &message) {
    use.set(graph.create<CheckOp>(use.get(), condition, builder.getStringAttr(message)));
  }

  /// The setting that bounds a gradient of `type`, which is read once, at the function's start.
  Value getLimit(Type type) {
    Value &limit = limits[type];
    if (!limit) {
      builder.setInsertionPointToStart(&body);
      limit = graph.cast(graph.setting(formatv("gradient_limit.{0}", getElementName(type)).str()),
                         type);
    }
    return limit;
  }

  Block &body;
  OpBuilder builder;
  GraphBuilder graph;
  DenseMap<Type, Value> limits;
};

/// Whether this pass has run before. No other pass checks floats.
bool hasChecks(func::FuncOp function) {
  return llvm::any_of(function.getOps<CheckOp>(),
                      [](CheckOp check) { return isFloat(check.getType()); });
}

struct CheckGradients : impl::CheckGradientsBase<CheckGradients> {
  void runOnOperation() override {
    func::FuncOp function = findTrainingFunction(getOperation(), backwardName);
    if (!function || function.getNumResults() == 0 || hasChecks(function))
      return;
    DenseSet<StringAttr> parameters;
    for (VariableOp parameter : getParameters(getOperation()))
      parameters.insert(parameter.getNameAttr());

    Checker checker(function);
    MutableArrayRef<OpOperand> results = function.front().getTerminator()->getOpOperands();
    checker.checkFinite(results.front(), "the loss");
    ++numChecks;
    for (OpOperand &result : results) {
      StateAttr state = getWrittenState(function, result.getOperandNumber());
      if (!state)
        continue;
      ++numChecks;
      // A statistic is checked after the loss, so that the error names the loss if both are bad.
      if (parameters.contains(state.getName()))
        checker.checkGradient(result, state.getName());
      else
        checker.checkFinite(result, "the running statistic " + quote(state.getName()),
                            results.front().get());
    }
  }
};

} // namespace
} // namespace dropforge
