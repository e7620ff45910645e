// The passes that only the training build has. Each leaves a module without a `df.training` alone.

include "dropforge/Passes/Base.td"

class DF_TrainingPass<string name> : DF_Pass<name, "::mlir::ModuleOp">;

def AddLoss : DF_TrainingPass<"add-loss"> {
  let summary = "Append the loss to the forward pass";
  let description = [{
    Ensures: `@forward` has become `@loss`, which returns the loss in place of the
    outputs, and takes `labels` unless the loss is an output. `@measure` gives the
    same loss from an output of `@main`, with the number of terms in its mean and
    of labels predicted. `@weigh` gives that number from a batch, without running
    the model, so that the parts of a batch can be weighted before their backward passes.
    `df.training` says whether their losses are then averaged or added. A
    stated reduction that contradicts the proven one is an error.
  }];
}

def ChooseStateLayout : DF_TrainingPass<"choose-state-layout"> {
  let summary = "Store each parameter in the order of axes that its readers want";
  let description = [{
    Requires: `@loss` is not differentiated yet.

    Ensures: a parameter that is only ever read through one transpose is stored
    transposed, so neither it nor its gradient is transposed in a step.
  }];
}

def Differentiate : DF_TrainingPass<"differentiate"> {
  let summary = "Append the backward pass";
  let description = [{
    Reverse mode: each op's `DifferentiableOpInterface` emits ops of the same
    dialect, and only where they lead to a parameter. So frozen weights cost no
    gradient, and a tied weight gets the sum of its uses'.

    Requires: operands are not packed.

    Ensures: `@loss` has become `@backward`, which also writes each parameter's
    `fresh` buffer: the gradient of the loss, times the setting `loss_scale`. An
    op that keeps a parameter from getting any gradient is an error. For each
    parameter that only a `df.while` reads, a result of its name says whether it
    took part in the pass.
  }];
}

def AddOptimizer : DF_TrainingPass<"add-optimizer"> {
  let summary = "Add the functions that turn gradients into updates";
  let description = [{
    The formulas are those of `torch.optim`, and the hyperparameters are settings.

    Ensures: `@accumulate` adds the fresh gradients to the kept ones, `@norm` gives
    the length of those, and `@update` applies them in place. SGD also has
    `@update_without_momentum`, which touches no moments. A parameter that a pass
    may leave out has its own setting `step.NAME`, and does not change if that is 0.
  }];
}

def CheckGradients : DF_TrainingPass<"check-gradients"> {
  let summary = "Fail a backward pass whose loss, gradients or statistics are not finite";
  let description = [{
    Each check is elementwise, so it fuses into the kernel that computes the value,
    and needs no further pass over memory.

    Requires: no later rewrite replaces the ops that give the gradients.

    Ensures: `@backward` fails unless its loss and running statistics are finite,
    and each gradient is within the setting `gradient_limit.TYPE`.
  }];
}
