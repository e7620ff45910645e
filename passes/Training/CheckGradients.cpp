// Adds the element checks that keep a NaN or an infinity out of the training state. A backward pass
// writes only pending buffers, and the runtime discards those if any check fails. Gradients that
// pass through float16 are also divided by the loss scale here, in the kernels that check them.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Scatter.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"

namespace dropforge {

#define GEN_PASS_DEF_CHECKGRADIENTS
#include "dropforge/Passes/Training.h.inc"

namespace {

/// The scatter that makes `gradient` by adding some rows to zeros, or null.
ScatterOp matchSparseGradient(Value gradient) {
  auto scatter = gradient.getDefiningOp<ScatterOp>();
  return scatter && scatter.getKind() == ScatterKind::Add && matchSplat(scatter.getBase()) == 0
             ? scatter
             : nullptr;
}

/// Whether some gradient, which is any value that depends on the loss's scale, is a `f16`.
bool hasFloat16Gradients(func::FuncOp function) {
  DenseSet<Value> gradients;
  auto isGradient = [&](Value value) { return gradients.contains(value); };
  auto findFloat16 = [](Operation *op) {
    return llvm::any_of(op->getResultTypes(),
                        [](Type type) { return getElementTypeOrSelf(type).isF16(); })
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  for (Operation &op : function.front()) {
    auto read = dyn_cast<ReadOp>(op);
    bool isSeed = read && read.getState().getRole() == Role::Setting &&
                  read.getState().getName() == "loss_scale";
    if (!isSeed && llvm::none_of(op.getOperands(), isGradient) &&
        llvm::none_of(getCapturedValues(&op), isGradient))
      continue;
    if (op.walk(findFloat16).wasInterrupted())
      return true;
    gradients.insert_range(op.getResults());
  }
  return false;
}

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

  /// Divides a gradient by the loss scale. That is done before any view or sparse scatter that
  /// nothing else reads, so that it joins the kernel which the check will join.
  void unscale(OpOperand &use) {
    Value gradient = use.get();
    if (gradient.hasOneUse() && isa_and_nonnull<ReshapeOp, RebindOp>(gradient.getDefiningOp()))
      return unscale(gradient.getDefiningOp()->getOpOperand(0));
    if (ScatterOp scatter = matchSparseGradient(gradient); scatter && gradient.hasOneUse())
      return unscale(scatter.getUpdatesMutable());
    Value factor = getSetting("inverse_loss_scale", getElementType(gradient));
    insertAfter(gradient, factor);
    use.set(graph.mul(gradient, factor));
  }

  /// Checks that the gradient of the parameter `name` is within the limit, which NaN is not.
  void checkGradient(OpOperand &result, StringRef name) {
    OpOperand *use = &skipViews(result);
    Type type = getElementType(use->get());
    Value limit = getSetting(formatv("gradient_limit.{0}", getElementName(type)).str(), type);
    // An embedding's gradient is a scatter of a few rows into a large table of zeros. Nothing fuses
    // after a scatter, so a check of its result would read the whole table. The rows are checked
    // instead, against the limit divided by their number, which bounds any sum of them.
    if (ScatterOp scatter = matchSparseGradient(use->get())) {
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

  /// Each setting is read once for each type, at the function's start.
  Value getSetting(StringRef name, Type type) {
    Value &setting = settings[{builder.getStringAttr(name), type}];
    if (!setting) {
      builder.setInsertionPointToStart(&body);
      setting = graph.cast(graph.setting(name), type);
    }
    return setting;
  }

  Block &body;
  OpBuilder builder;
  GraphBuilder graph;
  DenseMap<std::pair<StringAttr, Type>, Value> settings;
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
    if (hasFloat16Gradients(function))
      for (OpOperand &result : results)
        if (StateAttr state = getWrittenState(function, result.getOperandNumber());
            state && parameters.contains(state.getName()))
          checker.unscale(result);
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
