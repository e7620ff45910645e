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

class Checker {
public:
  explicit Checker(func::FuncOp function)
      : body(function.front()), builder(function.getContext()),
        graph(builder, builder.getUnknownLoc()) {}

  /// The check follows `earlier`, if there is one.
  void checkFinite(OpOperand &result, const Twine &what, Value earlier = nullptr) {
    OpOperand &use = skipViews(result);
    moveAfter(use.get(), earlier);
    Value magnitude = graph.unary(UnaryKind::Abs, use.get());
    insertCheck(use, graph.compare(Predicate::Lt, magnitude, INFINITY),
                what + " is not finite, but {f}");
  }

  void checkGradient(OpOperand &result, StringRef name) {
    OpOperand *use = &skipViews(result);
    Value limit = getLimit(getElementType(use->get()));
    // Nothing fuses after a scatter, and an embedding's table is far larger than the rows that one
    // batch adds to it. So those rows are checked, against a limit that bounds their sum.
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
    moveAfter(use->get(), limit);
    Value magnitude = graph.unary(UnaryKind::Abs, use->get());
    insertCheck(*use, graph.compare(Predicate::Le, magnitude, limit),
                "the gradient of " + quote(name) +
                    " is not finite, or too large to use: it has {f}");
  }

private:
  /// A check can join the kernel that computes a value only if no view lies between them.
  static OpOperand &skipViews(OpOperand &use) {
    Operation *producer = use.get().getDefiningOp();
    return isa_and_nonnull<ReshapeOp, RebindOp>(producer) ? skipViews(producer->getOpOperand(0))
                                                          : use;
  }

  /// A kernel runs where its last op stands, so a check must follow its value closely. Otherwise
  /// the kernel's operands would live longer, and ranks would start to add up the gradient later.
  void moveAfter(Value value, Value other) {
    Operation *first = value.getDefiningOp(), *second = other ? other.getDefiningOp() : nullptr;
    builder.setInsertionPointAfterValue(
        second && (!first || first->isBeforeInBlock(second)) ? other : value);
  }

  void insertCheck(OpOperand &use, Value condition, const Twine &message) {
    use.set(graph.create<CheckOp>(use.get(), condition, builder.getStringAttr(message)));
  }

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
    for (OpOperand &result : results) {
      StateAttr state = getWrittenState(function, result.getOperandNumber());
      if (state && parameters.contains(state.getName()))
        checker.checkGradient(result, state.getName());
      else if (state) // A batch that spoils the loss too is reported for that.
        checker.checkFinite(result, "the running statistic " + quote(state.getName()),
                            results.front().get());
    }
  }
};

} // namespace
} // namespace dropforge
