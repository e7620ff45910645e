#include "passes/Training/Losses.h"

#include "dropforge/IR/Labels.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/Ops/Softmax.h"

namespace dropforge {
namespace {

/// Adds an argument after the other tensors. The random generator's key, if any, stays last.
Value addInput(func::FuncOp function, StringRef name, ArrayRef<Dim> shape, Type elementType) {
  Builder builder(function);
  unsigned position = llvm::count_if(function.getArgumentTypes(), isGraphTensor);
  std::ignore = function.insertArgument(
      position, getTensorType(shape, elementType),
      builder.getDictionaryAttr(builder.getNamedAttr(nameAttrName, builder.getStringAttr(name))),
      function.getLoc());
  return function.getArgument(position);
}

/// Makes `shape` fit for an input, whose sizes must be numbers or plain symbols. Each other size,
/// such as `2*n`, becomes a new symbol that is named after the input and the axis.
Shape toInputShape(Shape shape, StringRef input) {
  for (auto [axis, size] : llvm::enumerate(shape))
    if (const Atom *atom = size.getAsAtom();
        !size.isStatic() && !(atom && atom->kind == Atom::Symbol))
      size = Dim::symbol(formatv("{0}_dim{1}", input, axis).str());
  return shape;
}

double getSmoothing(TrainingOp training) {
  return training.getLabelSmoothingAttr() ? training.getLabelSmoothingAttr().getValueAsDouble() : 0;
}

Value getClassWeights(GraphBuilder &graph, TrainingOp training) {
  return graph.constant(HostTensor(training.getClassWeightsAttr()));
}

/// Builds a loss at the end of a function's body, before its terminator if it has one.
class LossBuilder {
public:
  LossBuilder(TrainingOp training, func::FuncOp function)
      : training(training), function(function), builder(function.getContext()),
        graph(builder,
              getNodeLocation(function.getContext(), "loss", getOptionName(training.getLoss()))) {
    Block &body = function.front();
    builder.setInsertionPoint(&body, body.empty() ? body.end() : --body.end());
  }

  /// The results of `@measure`, as `f64` scalars.
  struct Measures {
    Value loss;
    Value count;   ///< The number of terms that the loss is the mean of.
    Value correct; ///< The number of labels predicted. It is 0 unless the loss is cross-entropy.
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

  /// Adds the labels as an input, with shape checks that they have `shape`.
  Value addLabels(const Shape &shape, Type elementType) {
    Value labels = addInput(function, labelsName, toInputShape(shape, labelsName), elementType);
    for (auto [given, needed] : llvm::zip(getShape(labels), shape))
      if (given != needed)
        RequireOp::create(builder, graph.location, Predicate::Eq,
                          builder.getAttr<DimsAttr>(Shape{given, needed}),
                          "the labels must match the output");
    return graph.rebind(labels, shape);
  }

  /// The loss of each element, for BCE, MSE or L1.
  Value buildTerms(Value x, Value labels) {
    if (training.getLoss() == Loss::Bce) {
      // This form of binary cross-entropy on logits cannot overflow.
      Value softplus = graph.unary(UnaryKind::Softplus, x);
      return graph.sub(softplus, graph.mul(x, labels));
    }
    Value error = graph.sub(x, labels);
    return training.getLoss() == Loss::Mse ? graph.square(error)
                                           : graph.unary(UnaryKind::Abs, error);
  }

  /// Multiplies `scores`, whose last axis has the classes, by the class weights if there are any.
  Value weighClasses(Value scores) {
    if (!training.getClassWeightsAttr())
      return scores;
    Value weights = graph.cast(getClassWeights(graph, training), getElementType(scores));
    Dim classes = getShape(scores).back(), given = getShape(weights).front();
    if (classes != given)
      RequireOp::create(builder, graph.location, Predicate::Eq,
                        builder.getAttr<DimsAttr>(Shape{classes, given}),
                        "the output must have as many classes as there are class weights");
    return graph.mul(scores, graph.rebind(weights, classes));
  }

  Measures buildCrossEntropy(Value logits) {
    int64_t last = getRank(logits) - 1, axis = int64_t(training.getClassAxis());
    logits = graph.moveAxis(logits, axis < 0 ? axis + last + 1 : axis, last);
    Shape shape = getShape(logits);
    Dim classes = shape.pop_back_val();
    Value given = addLabels(shape, builder.getI64Type());
    Labels labels(graph, given, classes, ignoredLabel);

    Value scores = weighClasses(graph.create<SoftmaxOp>(logits, /*log=*/true));
    Value terms = labels.pick(scores);
    if (double smoothing = getSmoothing(training); smoothing > 0) {
      Value uniform = graph.squeeze(graph.reduce(ReduceKind::Mean, scores, last), last);
      terms = graph.add(graph.mul(terms, 1 - smoothing),
                        graph.mul(graph.keepWhere(labels.getCounted(), uniform), smoothing));
    }
    auto sum = [&](Value terms) { return graph.reduceAll(ReduceKind::Sum, widen(terms)); };
    Value count = sum(tallyLabels(graph, training, given));
    Value loss = graph.neg(graph.div(sum(terms), count));
    Value predicted = graph.squeeze(graph.argExtreme(ReduceKind::Max, logits, last), last);
    return {loss, count, sum(graph.compare(Predicate::Eq, predicted, labels.getIndices()))};
  }

  TrainingOp training;
  func::FuncOp function;
  OpBuilder builder;
  GraphBuilder graph;
};

} // namespace

Value tallyLabels(GraphBuilder &graph, TrainingOp training, Value labels) {
  if (!training.getClassWeightsAttr())
    return graph.compare(Predicate::Ne, labels, ignoredLabel);
  Value weights = getClassWeights(graph, training);
  if (getSmoothing(training) > 0)
    weights = graph.max(weights, graph.splat(negligibleWeight, weights));
  Dim classes = getShape(weights).front();
  Labels checked(graph, labels, classes, ignoredLabel);
  return graph.keepWhere(checked.getCounted(),
                         graph.gather(weights, graph.clampIndex(checked.getIndices(), classes), 0));
}

Value appendLoss(TrainingOp training, func::FuncOp function, Value output) {
  return LossBuilder(training, function).build(output).loss;
}

void addMeasure(TrainingOp training, func::FuncOp forward, Value output) {
  func::FuncOp function = addEmptyFunction(forward, "measure");
  Shape shape = toInputShape(getShape(output), "output");
  auto [loss, count, correct] =
      LossBuilder(training, function)
          .build(addInput(function, "output", shape, getElementType(output)));
  setResults(function, {Result::named(loss, "loss"), Result::named(count, "count"),
                        Result::named(correct, "correct")});
}

func::FuncOp addEmptyFunction(func::FuncOp before, StringRef name) {
  OpBuilder builder(before);
  auto function =
      func::FuncOp::create(builder, before.getLoc(), name, builder.getFunctionType({}, {}));
  function.addEntryBlock();
  return function;
}

} // namespace dropforge
