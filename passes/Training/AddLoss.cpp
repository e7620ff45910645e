// Turns `@forward` into `@loss`, and adds `@measure` and `@weigh` beside it.

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Symbols.h"
#include "dropforge/Passes/Training.h"
#include "passes/Training/BatchAnalysis.h"
#include "passes/Training/CountLossTerms.h"
#include "passes/Training/Losses.h"

namespace dropforge {

#define GEN_PASS_DEF_ADDLOSS
#include "dropforge/Passes/Training.h.inc"

namespace {

/// Refuses an output that the chosen loss cannot read.
LogicalResult checkOutput(TrainingOp training, func::FuncOp forward, const Result &output) {
  auto refuse = [&] {
    return emitError(training.getLoc())
           << DiagnosticCode::NotTrainable << "the loss reads the output "
           << quote(output.getName()) << ", ";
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
  if (ElementsAttr weights = training.getClassWeightsAttr();
      weights && training.getLoss() == Loss::CrossEntropy)
    if (const Dim &classes = shape[axis < 0 ? axis + rank : axis];
        classes.isStatic() && classes != weights.getNumElements())
      return refuse() << "which has " << classes.str() << " classes on axis " << axis << ", but "
                      << OptionId::classWeights << " has " << weights.getNumElements()
                      << " weights";
  for (unsigned argument : llvm::seq(forward.getNumArguments()))
    if (auto name = forward.getArgAttrOfType<StringAttr>(argument, nameAttrName);
        name && name == labelsName)
      return refuse() << "and adds an input named 'labels', but the model has one already; if the "
                      << "model computes its own loss, use "
                      << FixIt(OptionId::loss, "output:NAME");
  return success();
}

/// Applies the reduction that the user has stated. It decides where the analysis has found none,
/// and it is an error if it contradicts a proof. With a fixed batch the analysis only guesses which
/// axis holds the examples, so the user's word wins.
LogicalResult applyStatedReduction(TrainingOp training, func::FuncOp forward) {
  std::optional<LossReduction> stated = training.getStatedReduction();
  if (!stated || stated == training.getReduction())
    return success();
  if (training.getReduction() == LossReduction::Unknown ||
      (training.getLoss() == Loss::Output && BatchAnalysis(forward).isFixed())) {
    training.setReduction(*stated);
    return success();
  }
  return emitError(training.getLoc())
         << DiagnosticCode::InvalidOption
         << OptionSetting(OptionId::lossReduction, stringifyLossReduction(*stated).str())
         << " does not fit the loss, which is a " << stringifyLossReduction(training.getReduction())
         << " over the examples";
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
    // The loss replaces the outputs. The results that update running statistics stay.
    llvm::erase_if(results, [](const Result &result) { return !result.getState(); });
    results.insert(results.begin(),
                   Result::named(appendLoss(training, forward, output.value), "loss"));
    setResults(forward, results);
    if (training.getLoss() == Loss::Output) {
      training.setReduction(addTermCountForModelLoss(forward));
      numProven += training.getReduction() != LossReduction::Unknown;
    } else {
      addTermCountForBuiltInLoss(forward, training);
      ++numBuiltIn;
    }
    if (failed(applyStatedReduction(training, forward)))
      return signalPassFailure();
    forward.setName(lossName);
    eraseDeadOps(forward.front());
  }
};

} // namespace
} // namespace dropforge
