// The passes that turn a model into a training step. None of them changes a module that has
// neither a `df.training` nor a `df.direction`.

include "dropforge/Passes/Base.td"

class DF_TrainingPass<string name> : DF_Pass<name, "::mlir::ModuleOp">;

def AddLoss : DF_TrainingPass<"add-loss"> {
  let summary = "Append the loss to the forward pass";
  let description = [{
    Builds three functions around the loss that `df.training` names:

    | Function | Computes |
    |---|---|
    | `@loss` | The loss of a batch. It is `@forward` with the loss in place of the outputs, and takes `labels` unless the model computes its own loss. |
    | `@measure` | For validation: the same loss from an output of `@main`, the number of loss terms, and the number of correctly predicted labels. |
    | `@weigh` | The number of loss terms in a batch, without running the model. The runtime weights micro-batches and ranks by it before their backward passes. |

    Requires: the loss reads an output of `@forward` that holds floats.

    Ensures: `@forward` has become `@loss`. The `reduction` of `df.training` says
    whether the losses of micro-batches are averaged or added. A stated reduction
    that contradicts the proven one is an error.
  }];
  let statistics = [
    Statistic<"numBuiltIn", "built-in-losses", "Built-in losses appended">,
    Statistic<"numProven", "proven-reductions", "Losses proven to be a mean or a sum">];
}

def HoistSlices : DF_TrainingPass<"hoist-slices"> {
  let summary = "Slice the rows of a matmul's operand, instead of those of its result";
  let description = [{
    A language model's own loss often drops the last token's logits. Dropping that token's hidden
    state instead leaves only whole rows between the head and the softmax, as `--df-chunk-logits` needs.

    Requires: `@loss` exists and is not differentiated yet.

    Ensures: no slice that keeps the last axis whole is the only reader of a matmul by one
    matrix, whether directly or through elementwise ops.
  }];
  let statistics = [Statistic<"numHoisted", "hoisted", "Slices moved before a matmul">];
}

def ChooseStateLayout : DF_TrainingPass<"choose-state-layout"> {
  let summary = "Store each parameter in the layout in which it is read";
  let description = [{
    ONNX's layout of a weight is often not the one that its kernel reads. Constant
    folding transposes a frozen weight once, but a trained one changes in each step.

    Requires: `@loss` exists and is not differentiated yet.

    Ensures: a parameter whose readers all apply the same transpose is stored
    transposed, so that a step transposes neither the parameter nor its gradient. The
    `axes` of its `df.variable` record the permutation.
  }];
  let statistics = [Statistic<"numTransposed", "transposed", "Parameters stored transposed">];
}

def Differentiate : DF_TrainingPass<"differentiate"> {
  let summary = "Append the backward pass";
  let description = [{
    Reverse-mode automatic differentiation. Each op's `DifferentiableOpInterface`
    emits ops of the same dialect, and only on paths from a parameter to the loss. So
    a frozen weight costs no gradient, and a tied weight gets the sum over its uses.

    Requires: `@loss` returns a floating-point scalar first, and no operand is packed.

    Ensures: `@loss` has become `@backward`, which also writes each parameter's
    `pending` buffer: the gradient of the loss, times the setting `loss_scale`. A
    parameter that reaches the loss only through ops without a gradient is an error.
    For each parameter that reaches the loss only through the body of a `df.while`, a
    result with the parameter's name says whether that body ran.
  }];
  let statistics = [
    Statistic<"numGradients", "gradients", "Parameters that get a gradient">,
    Statistic<"numConditional", "conditional", "Parameters that a run may leave without one">];
}

def ChunkLogits : DF_TrainingPass<"chunk-logits"> {
  let summary = "Compute a large vocabulary's logits, loss and gradients a few rows at a time";
  let description = [{
    A language model's logits have a number for each token and each word, and can be larger than
    all its other activations together. Each row of them, and of their gradient, depends on one
    token alone. So a loop takes a chunk of rows from the last matmul through the softmax and back.

    Requires: `--df-differentiate` has run, and no operand is packed.

    Ensures: in `@backward`, the tensors around a softmax over at least `min-classes` exist only
    for `rows` at a time, in the body of a `df.scan`. The gradients of the head's weights are summed
    in place. A remark says why that is impossible, if it is.
  }];
  let options = [
    Option<"chunkRows", "rows", "int64_t", "256", "The most rows in a chunk">,
    Option<"minClasses", "min-classes", "int64_t", "4096", "The fewest classes that are worth it">];
  let statistics = [Statistic<"numChunked", "chunked", "Softmaxes computed in chunks">];
}

def ShareFrozenWeights : DF_TrainingPass<"share-frozen-weights"> {
  let summary = "Store each frozen weight once";
  let description = [{
    In a module that trains, nothing is folded from a constant of over 1,024 elements. This pass
    prepacks it, as the first GEMM reads it, or else transposes it as its first reader does. Of
    over 32 MiB of weights, each packed one is stored in half precision if that changes no element.

    Requires: `--df-pack-operands` has run, if the target is a CPU.

    Ensures: all functions read that one copy. A matmul by the weight's transpose is `transposed`,
    and any other reader gets a view that undoes the layout. The weight's `df.frozen` holds the
    same copy, with the layout that the runtime undoes when it exports.
  }];
  let statistics = [
    Statistic<"numPrepacked", "prepacked", "Operands packed at compile time">,
    Statistic<"numTransposed", "transposed", "Matmuls that transpose a packed weight">,
    Statistic<"numNarrowed", "narrowed", "Weights stored in half precision">];
}

def Recompute : DF_TrainingPass<"recompute"> {
  let summary = "Compute values again in the backward pass, instead of keeping them";
  let description = [{
    What depends only on frozen weights, such as a dequantised filter, is always computed again.
    So is an elementwise result, if the backward pass keeps its operands anyway.

    With `segments`, this is gradient checkpointing. The forward pass is cut where few bytes are
    live, into segments that make the estimated peak smallest. Only what crosses a cut is kept,
    and nothing that is computed from weights alone.
    A dropout draws the same mask again, since that depends only on the key and the position.

    Requires: `--df-differentiate` has run, and no CSE follows.

    Ensures: each such value has a copy before its first reader in the backward pass.
  }];
  let options = [Option<"segments", "segments", "bool", "false", "Recompute whole segments">];
  let statistics = [
    Statistic<"numCuts", "cuts", "Cuts between segments">,
    Statistic<"numCopies", "copies", "Ops repeated in the backward pass">];
}

def DifferentiateInputs : DF_TrainingPass<"differentiate-inputs"> {
  let summary = "Make `@main` the forward or the backward pass for another framework's autograd";
  let description = [{
    Backpropagates as `--df-differentiate` does, but from the results that the module's
    `df.gradients_from` lists, to the arguments that its `df.gradients_of` lists. Then it
    keeps the half that `df.direction` names:

    | Direction | Takes | Returns |
    |---|---|---|
    | `forward` | The model's inputs | Its outputs, and the `saved.*` tensors |
    | `backward` | Those of all the above that it reads, by their names, and `gradient.OUTPUT` | `gradient.INPUT` |

    A value that the backward pass reads is recomputed there if it is a view, or if it is
    elementwise and saving its operands takes less memory. Any other is saved. The choice and
    the names depend on the forward pass alone, so one forward module also serves the backward
    modules for fewer outputs.

    Requires: no operand is packed, and `@main` has no variants.

    Ensures: the module has none of the three attributes. An input that no gradient reaches
    gets zeros.
  }];
  let statistics = [
    Statistic<"numSaved", "saved", "Results of the forward pass that the backward pass takes">,
    Statistic<"numRecomputed", "recomputed", "Forward ops that the backward pass repeats">];
}

def AddOptimizer : DF_TrainingPass<"add-optimizer"> {
  let summary = "Add the functions that turn gradients into updates";
  let description = [{
    The formulas are those of `torch.optim`. Each parameter's update reads its scalar
    factors from settings of its own, such as `step_size.NAME`, which the runtime computes
    from the hyperparameters of the parameter's group.

    | Function | Computes |
    |---|---|
    | `@accumulate` | Gradient accumulation: adds the pending gradients to the accumulated ones. |
    | `@norm` | The L2 norm of all accumulated gradients, for clipping. |
    | `@update` | One optimizer step, in place. |
    | `@update_without_momentum` | For SGD only: a step that touches no momentum buffer. |

    Requires: `--df-differentiate` has run, if a parameter is read only in a `df.while`.

    Ensures: the module has these functions. A parameter that a run may leave without a
    gradient does not change while its factor `has_gradient` is 0. On a GPU, if all parameters
    have one type, each function works on all of them at once.
  }];
  let statistics = [Statistic<"numParameters", "parameters", "Parameters that get an update">];
}

def CheckGradients : DF_TrainingPass<"check-gradients"> {
  let summary = "Fail a backward pass whose loss, gradients or statistics are not finite";
  let description = [{
    Each check is an elementwise `df.check`, so it fuses into the kernel that computes
    the value, and needs no further pass over memory.

    Requires: no later rewrite replaces the ops that compute the gradients.

    Ensures: `@backward` fails unless its loss and its running statistics are finite, and
    each gradient's magnitude is within the setting `gradient_limit.TYPE`. If any gradient
    passes through `f16`, each is first multiplied by the setting `inverse_loss_scale`.
  }];
  let statistics = [Statistic<"numChecks", "checks", "Element checks inserted">];
}
