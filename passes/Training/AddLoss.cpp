#include "dropforge/IR/Labels.h"
#include "dropforge/Passes/Training.h"

namespace dropforge {

#define GEN_PASS_DEF_ADDLOSS
#include "dropforge/Passes/Training.h.inc"

namespace {

constexpr StringLiteral labelsName = "labels";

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
    constexpr int64_t ignoredLabel = -100;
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

void addMeasure(TrainingOp training, func::FuncOp forward, Value output) {
  OpBuilder builder(forward);
  auto function =
      func::FuncOp::create(builder, forward.getLoc(), "measure", builder.getFunctionType({}, {}));
  function.addEntryBlock();
  Shape shape = nameSizes(getShape(output), "output");
  auto [loss, count, correct] =
      LossBuilder(training, function)
          .build(addInput(function, "output", shape, getElementType(output)));
  setResults(function, {Result::named(loss, "loss"), Result::named(count, "count"),
                        Result::named(correct, "correct")});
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
    forward.setName(lossName);
    eraseDeadOps(forward.front());
  }
};

} // namespace
} // namespace dropforge
