#include "dropforge/IR/Labels.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"
#include "passes/Training/OwnLoss.h"

namespace dropforge {

#define GEN_PASS_DEF_ADDLOSS
#include "dropforge/Passes/Training.h.inc"

namespace {

constexpr StringLiteral labelsName = "labels", weighName = "weigh";
constexpr int64_t ignoredLabel = -100;

/// Adds an input before the key, which stays last.
Value addInput(func::FuncOp function, StringRef name, ArrayRef<Dim> shape, Type elementType) {
  Builder builder(function);
  unsigned position = llvm::count_if(function.getArgumentTypes(), isGraphTensor);
  std::ignore = function.insertArgument(
      position, getTensorType(shape, elementType),
      builder.getDictionaryAttr(builder.getNamedAttr(nameAttrName, builder.getStringAttr(name))),
      function.getLoc());
  return function.getArgument(position);
}

/// An input's sizes must be numbers or symbols, so each formula gets a symbol of its own.
Shape nameSizes(Shape shape, StringRef input) {
  for (auto [axis, size] : llvm::enumerate(shape))
    if (const Atom *atom = size.getAsAtom();
        !size.isStatic() && !(atom && atom->kind == Atom::Symbol))
      size = Dim::symbol(formatv("{0}_dim{1}", input, axis).str());
  return shape;
}

class LossBuilder {
public:
  LossBuilder(TrainingOp training, func::FuncOp function)
      : training(training), function(function), builder(function.getContext()),
        graph(builder,
              getNodeLocation(function.getContext(), "loss", getOptionName(training.getLoss()))) {
    Block &body = function.front();
    builder.setInsertionPoint(&body, body.empty() ? body.end() : --body.end());
  }

  /// All are `f64` scalars.
  struct Measures {
    Value loss, count, correct;
  };

  Measures build(Value output) {
    Type labelType = getElementType(output);
    output = graph.cast(output, widenHalf(labelType));
    if (training.getLoss() == Loss::CrossEntropy)
      return buildCrossEntropy(output);
    Value terms = output;
    if (training.getLoss() != Loss::Output)
      terms = buildTerms(
          output, graph.cast(addLabels(getShape(output), labelType), getElementType(output)));
    return {widen(graph.reduceAll(ReduceKind::Mean, terms)),
            graph.size(getElementCount(terms), builder.getF64Type()),
            graph.scalar(0, builder.getF64Type())};
  }

private:
  Value widen(Value value) { return graph.cast(value, builder.getF64Type()); }

  Value addLabels(const Shape &shape, Type elementType) {
    Value labels = addInput(function, labelsName, nameSizes(shape, labelsName), elementType);
    for (auto [given, needed] : llvm::zip(getShape(labels), shape))
      if (given != needed)
        RequireOp::create(builder, graph.location, Predicate::Eq,
                          builder.getAttr<DimsAttr>(Shape{given, needed}),
                          "the labels must match the output");
    return graph.rebind(labels, shape);
  }

  Value buildTerms(Value x, Value labels) {
    if (training.getLoss() == Loss::Bce) {
      Value softplus = graph.unary(UnaryKind::Softplus, x);
      return graph.sub(softplus, graph.mul(x, labels));
    }
    Value error = graph.sub(x, labels);
    return training.getLoss() == Loss::Mse ? graph.square(error)
                                           : graph.unary(UnaryKind::Abs, error);
  }

  Measures buildCrossEntropy(Value logits) {
    int64_t last = getRank(logits) - 1, axis = int64_t(training.getClassAxis());
    logits = graph.moveAxis(logits, axis < 0 ? axis + last + 1 : axis, last);
    Shape shape = getShape(logits);
    Dim classes = shape.pop_back_val();
    Labels labels(graph, addLabels(shape, builder.getI64Type()), classes, ignoredLabel);

    auto sum = [&](Value terms) { return graph.reduceAll(ReduceKind::Sum, widen(terms)); };
    Value total = sum(labels.pick(graph.create<SoftmaxOp>(logits, /*log=*/true)));
    Value count = sum(labels.getCounted()), loss = graph.neg(graph.div(total, count));
    Value predicted = graph.squeeze(graph.argExtreme(ReduceKind::Max, logits, last), last);
    return {loss, count, sum(graph.compare(Predicate::Eq, predicted, labels.getIndices()))};
  }

  TrainingOp training;
  func::FuncOp function;
  OpBuilder builder;
  GraphBuilder graph;
};

LogicalResult checkOutput(TrainingOp training, func::FuncOp forward, const Result &output) {
  auto refuse = [&] {
    return emitError(training.getLoc())
           << "the loss reads the output " << quote(output.getName()) << ", ";
  };
  Shape shape = getShape(output.value);
  auto rank = int64_t(shape.size()), axis = int64_t(training.getClassAxis());
  if (!isFloat(output.value.getType()))
    return refuse() << "which must hold floats, but is " << getElementName(output.value.getType());
  if (training.getLoss() == Loss::Output)
    return product(shape) == 1
               ? success()
               : refuse() << "which must be one number, but has shape " << toString(shape);
  if (training.getLoss() == Loss::CrossEntropy && (axis < -rank || axis >= rank))
    return refuse() << "whose shape " << toString(shape) << " has no class axis " << axis;
  for (unsigned argument : llvm::seq(forward.getNumArguments()))
    if (auto name = forward.getArgAttrOfType<StringAttr>(argument, nameAttrName);
        name && name == labelsName)
      return refuse() << "and adds an input named 'labels', but the model has one already; if the "
                      << "model computes its own loss, use --loss=output:NAME";
  return success();
}

func::FuncOp addFunction(func::FuncOp before, StringRef name) {
  OpBuilder builder(before);
  auto function =
      func::FuncOp::create(builder, before.getLoc(), name, builder.getFunctionType({}, {}));
  function.addEntryBlock();
  return function;
}

void addMeasure(TrainingOp training, func::FuncOp forward, Value output) {
  func::FuncOp function = addFunction(forward, "measure");
  Shape shape = nameSizes(getShape(output), "output");
  auto [loss, count, correct] =
      LossBuilder(training, function)
          .build(addInput(function, "output", shape, getElementType(output)));
  setResults(function, {Result::named(loss, "loss"), Result::named(count, "count"),
                        Result::named(correct, "correct")});
}

void finishWeigh(func::FuncOp function, function_ref<LossTerms(GraphBuilder &)> findTerms) {
  Block &body = function.front();
  OpBuilder builder(&body, body.empty() ? body.end() : --body.end());
  GraphBuilder graph(builder, getNodeLocation(function.getContext(), "loss", weighName));
  auto [tally, size] = findTerms(graph);
  Type f64 = builder.getF64Type();
  Value count = tally ? graph.reduceAll(ReduceKind::Sum, graph.cast(tally, f64)) : nullptr;
  if (!count || size != 1)
    count = count ? graph.mul(count, graph.size(size, f64)) : graph.size(size, f64);
  setResults(function, Result::named(count, "count"));
  eraseDeadOps(body);
}

/// Adds a `@weigh` that reads only `source`, an input of `forward`. Without one it gives 1.
void addWeighOfInput(func::FuncOp forward, BlockArgument source,
                     function_ref<LossTerms(GraphBuilder &, Value)> findTerms) {
  func::FuncOp function = addFunction(forward, weighName);
  if (source)
    std::ignore = function.insertArgument(
        0, source.getType(), forward.getArgAttrDict(source.getArgNumber()), function.getLoc());
  finishWeigh(function, [&](GraphBuilder &graph) {
    return source ? findTerms(graph, function.getArgument(0)) : LossTerms();
  });
}

void addWeighOfLabels(func::FuncOp forward, Loss loss) {
  BlockArgument labels =
      forward.getArgument(llvm::count_if(forward.getArgumentTypes(), isGraphTensor) - 1);
  addWeighOfInput(forward, labels, [&](GraphBuilder &graph, Value input) -> LossTerms {
    if (loss == Loss::CrossEntropy)
      return {.tally = graph.compare(Predicate::Ne, input, ignoredLabel)};
    return {.tally = nullptr, .size = getElementCount(input)};
  });
}

bool runsModel(func::FuncOp function) {
  auto isUsedKey = [](Value input) { return isa<KeyType>(input.getType()) && !input.use_empty(); };
  return llvm::any_of(function.getArguments(), isUsedKey) ||
         function.walk([](ReadOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

/// The loss is the first result of `forward`.
LossReduction addWeighOfOwnLoss(func::FuncOp forward) {
  auto function = cast<func::FuncOp>(OpBuilder(forward).clone(*forward));
  function.setName(weighName);
  IRRewriter rewriter(function);
  DominanceInfo dominance(function);
  eliminateCommonSubExpressions(rewriter, dominance, function);

  BatchUse batch(function);
  OwnLoss loss = analyzeOwnLoss(batch, getResults(function).front().value);
  if (loss.terms) {
    finishWeigh(function, [terms = *loss.terms](GraphBuilder &) { return terms; });
    if (!runsModel(function))
      return loss.reduction;
    loss.reduction = LossReduction::Unknown;
  }
  BlockArgument source = batch.getCountingInput();
  source = source ? forward.getArgument(source.getArgNumber()) : nullptr;
  function.erase();
  addWeighOfInput(forward, source, [](GraphBuilder &, Value input) {
    return LossTerms{.tally = nullptr, .size = getShape(input).front()};
  });
  return loss.reduction;
}

/// A reduction that the user states fills in for a proof, and must not contradict one. What is
/// found of a fixed batch is no proof, since nothing marks the examples' axis.
LogicalResult applyStatedReduction(TrainingOp training, func::FuncOp forward) {
  std::optional<LossReduction> stated = training.getStatedReduction();
  if (!stated || stated == training.getReduction())
    return success();
  if (training.getReduction() == LossReduction::Unknown ||
      (training.getLoss() == Loss::Output && BatchUse(forward).isFixed())) {
    training.setReduction(*stated);
    return success();
  }
  return emitError(training.getLoc())
         << "--loss-reduction is " << stringifyLossReduction(*stated) << ", but the loss is a "
         << stringifyLossReduction(training.getReduction()) << " over the examples";
}

struct AddLoss : impl::AddLossBase<AddLoss> {
  void runOnOperation() override {
    func::FuncOp forward = findTrainingFunction(getOperation(), forwardName);
    if (!forward)
      return;
    TrainingOp training = findTraining(getOperation());
    SmallVector<Result> results = getResults(forward);
    if (training.getOutput() >= results.size() || results[training.getOutput()].getState()) {
      training.emitOpError("reads an output that '@forward' does not have");
      return signalPassFailure();
    }
    Result output = results[training.getOutput()];
    if (failed(checkOutput(training, forward, output)))
      return signalPassFailure();

    addMeasure(training, forward, output.value);
    llvm::erase_if(results, [](const Result &result) { return !result.getState(); });
    results.insert(results.begin(),
                   Result::named(LossBuilder(training, forward).build(output.value).loss, "loss"));
    setResults(forward, results);
    if (training.getLoss() == Loss::Output)
      training.setReduction(addWeighOfOwnLoss(forward));
    else
      addWeighOfLabels(forward, training.getLoss());
    if (failed(applyStatedReduction(training, forward)))
      return signalPassFailure();
    forward.setName(lossName);
    eraseDeadOps(forward.front());
  }
};

} // namespace
} // namespace dropforge
