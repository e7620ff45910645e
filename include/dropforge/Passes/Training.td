// The passes that turn a model into a training step. None of them changes a module that has no
// `df.training`.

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

def AddOptimizer : DF_TrainingPass<"add-optimizer"> {
  let summary = "Add the functions that turn gradients into updates";
  let description = [{
    The formulas are those of `torch.optim`. The hyperparameters are settings, which
    the runtime can change between steps.

    | Function | Computes |
    |---|---|
    | `@accumulate` | Gradient accumulation: adds the pending gradients to the accumulated ones. |
    | `@norm` | The L2 norm of all accumulated gradients, for clipping. |
    | `@update` | One optimizer step, in place. |
    | `@update_without_momentum` | For SGD only: a step that touches no momentum buffer. |

    Requires: `--df-differentiate` has run, if a parameter is read only in a `df.while`.

    Ensures: the module has these functions. A parameter that a run may leave without a
    gradient has a step count of its own, the setting `step.NAME`, and does not change
    while that is 0.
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
    each gradient's magnitude is within the setting `gradient_limit.TYPE`.
  }];
  let statistics = [Statistic<"numChecks", "checks", "Element checks inserted">];
}
