#include "passes/Training/CountLossTerms.h"

#include "dropforge/IR/GraphBuilder.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"
#include "passes/Training/LossAnalysis.h"
#include "passes/Training/Losses.h"

namespace dropforge {
namespace {

/// The module format fixes this name. The count is what a micro-batch is weighted by.
constexpr StringLiteral termCountName = "weigh";

/// Makes `function` return the number of terms, and erases the ops that this does not need.
void returnCount(func::FuncOp function, function_ref<LossTerms(GraphBuilder &)> findTerms) {
  Block &body = function.front();
  OpBuilder builder(&body, body.empty() ? body.end() : --body.end());
  GraphBuilder graph(builder, getNodeLocation(function.getContext(), "loss", termCountName));
  auto [tally, size] = findTerms(graph);
  Type f64 = builder.getF64Type();
  Value count = tally ? graph.reduceAll(ReduceKind::Sum, graph.cast(tally, f64)) : nullptr;
  if (!count || size != 1)
    count = count ? graph.mul(count, graph.size(size, f64)) : graph.size(size, f64);
  setResults(function, Result::named(count, "count"));
  eraseDeadOps(body);
}

/// Adds a `@weigh` whose only argument is `source`, an input of `forward`. If `source` is null, the
/// function takes nothing and returns 1.
void addTermCountOfInput(func::FuncOp forward, BlockArgument source,
                         function_ref<LossTerms(GraphBuilder &, Value)> findTerms) {
  func::FuncOp function = addEmptyFunction(forward, termCountName);
  if (source)
    std::ignore = function.insertArgument(
        0, source.getType(), forward.getArgAttrDict(source.getArgNumber()), function.getLoc());
  returnCount(function, [&](GraphBuilder &graph) {
    return source ? findTerms(graph, function.getArgument(0)) : LossTerms();
  });
}

/// Whether `function` reads a variable or draws random numbers.
bool runsModel(func::FuncOp function) {
  auto isUsedKey = [](Value input) { return isa<KeyType>(input.getType()) && !input.use_empty(); };
  return llvm::any_of(function.getArguments(), isUsedKey) ||
         function.walk([](ReadOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

} // namespace

void addTermCountForBuiltInLoss(func::FuncOp forward, TrainingOp training) {
  BlockArgument labels =
      forward.getArgument(llvm::count_if(forward.getArgumentTypes(), isGraphTensor) - 1);
  addTermCountOfInput(forward, labels, [&](GraphBuilder &graph, Value input) -> LossTerms {
    if (training.getLoss() == Loss::CrossEntropy)
      return {.tally = tallyLabels(graph, training, input)};
    return {.tally = nullptr, .size = getElementCount(input)};
  });
}

LossReduction addTermCountForModelLoss(func::FuncOp forward) {
  // The count is some value of the forward pass, so `@weigh` starts as a copy of all of it.
  auto function = cast<func::FuncOp>(OpBuilder(forward).clone(*forward));
  function.setName(termCountName);
  IRRewriter rewriter(function);
  mlir::DominanceInfo dominance(function);
  eliminateCommonSubExpressions(rewriter, dominance, function);

  BatchAnalysis batch(function);
  AnalyzedLoss loss = analyzeLoss(batch, getResults(function).front().value);
  if (loss.terms) {
    returnCount(function, [terms = *loss.terms](GraphBuilder &) { return terms; });
    if (!runsModel(function))
      return loss.reduction;
    loss.reduction = LossReduction::Unknown;
  }

  // No count is available before the forward pass, so the examples are counted instead.
  BlockArgument source = batch.getCountingInput();
  source = source ? forward.getArgument(source.getArgNumber()) : nullptr;
  function.erase();
  addTermCountOfInput(forward, source, [](GraphBuilder &, Value input) {
    return LossTerms{.tally = nullptr, .size = getShape(input).front()};
  });
  return loss.reduction;
}

} // namespace dropforge
