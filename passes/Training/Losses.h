// The formulas of the built-in losses, which are those of `torch.nn.functional`.

#ifndef DROPFORGE_PASSES_TRAINING_LOSSES_H
#define DROPFORGE_PASSES_TRAINING_LOSSES_H

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/State.h"

namespace dropforge {

/// The name of the input that a built-in loss adds.
constexpr StringLiteral labelsName = "labels";
/// The class label that cross-entropy leaves out, as PyTorch's `ignore_index` does by default.
constexpr int64_t ignoredLabel = -100;
/// With label smoothing, a label whose class has the weight 0 still adds to the loss's numerator.
/// It therefore counts as this much, which changes no sum of real weights, but gives a part of a
/// batch that has only such labels a finite loss and a share. The two cancel in their product.
/// lib/Support/LossWeighting.h tells such a count from a real one.
constexpr double negligibleWeight = 0x1p-600;

/// What each of the `labels` adds to the number that cross-entropy divides by: its class's weight,
/// or 1 if there are no class weights, or 0 if it is ignored.
Value tallyLabels(GraphBuilder &graph, TrainingOp training, Value labels);

/// Appends the loss of `output` to the body of `function`, and gives it as an `f64` scalar. Unless
/// `output` is the loss itself, the function gets the labels as its last tensor argument.
Value appendLoss(TrainingOp training, func::FuncOp function, Value output);

/// Adds `@measure` before `forward`. It takes a tensor like `output` and the labels, and gives the
/// loss, the number of loss terms and the number of correct predictions.
void addMeasure(TrainingOp training, func::FuncOp forward, Value output);

/// Adds a function with an empty body, no arguments and no results.
func::FuncOp addEmptyFunction(func::FuncOp before, StringRef name);

} // namespace dropforge

#endif
