// What a module trains, and how its functions reach that state.

#ifndef DROPFORGE_IR_STATEOPS_TD
#define DROPFORGE_IR_STATEOPS_TD

include "dropforge/IR/Dialect.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"

def DF_Loss : DF_Enum<"Loss", "what training minimises",
    [["CrossEntropy", "cross_entropy"], ["Mse", "mse"], ["L1", "l1"], ["Bce", "bce"],
     ["Output", "output"]]>;
def DF_LossAttr : DF_KeywordAttr<DF_Loss, "loss">;

def DF_LossReduction : DF_Enum<"LossReduction", "how the losses of a batch's parts combine",
    [["Mean", "mean"], ["Sum", "sum"], ["Unknown", "unknown"]]>;
def DF_LossReductionAttr : DF_KeywordAttr<DF_LossReduction, "loss_reduction">;

def DF_Optimizer : DF_Enum<"Optimizer", "how gradients change parameters",
    [["Sgd", "sgd"], ["Adam", "adam"], ["AdamW", "adamw"]]>;
def DF_OptimizerAttr : DF_KeywordAttr<DF_Optimizer, "optimizer">;

def DF_TrainingOp : DF_Op<"training", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Ask for the backward pass and the update";
  let description = [{
    The loss reads result number `of` of `@forward`, which is the model in
    training mode. `@main` is the same model as inference runs it. `onnx` is an
    ONNX file of that, less the variables' bytes. `replaced` has the frozen weights
    that are not the source file's, which a checkpoint must therefore hold.
    `reduction` is what `--df-add-loss` finds the loss to be over the examples.
    Where it can prove nothing, it takes the user's `stated_reduction`.

        df.training cross_entropy of 0 class_axis -1 optimizer adamw
  }];
  let arguments = (ins DF_LossAttr:$loss, ConfinedAttr<I64Attr, [IntNonNegative]>:$output,
                       DefaultValuedAttr<I64Attr, "-1">:$class_axis, DF_OptimizerAttr:$optimizer,
                       OptionalAttr<ElementsAttr>:$onnx, OptionalAttr<DictionaryAttr>:$replaced,
                       DefaultValuedAttr<DF_LossReductionAttr, "LossReduction::Mean">:$reduction,
                       OptionalAttr<DF_LossReductionAttr>:$stated_reduction);
  let assemblyFormat = [{
    `` $loss `of` $output (`class_axis` $class_axis^)? `optimizer` `` $optimizer (`onnx` $onnx^)?
    (`reduction` `` $reduction^)? (`stated_reduction` `` $stated_reduction^)? attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::llvm::ArrayRef<::mlir::NamedAttribute> getReplacedWeights() {
      return getReplacedAttr() ? getReplacedAttr().getValue() : ::llvm::ArrayRef<::mlir::NamedAttribute>();
    }
  }];
}

def DF_VariableKind : DF_Enum<"VariableKind", "what changes a variable",
    [["Parameter", "parameter"], ["Statistic", "statistic"]]>;
def DF_VariableKindAttr : DF_KeywordAttr<DF_VariableKind, "variable">;

def DF_VariableOp : DF_Op<"variable", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "A tensor that training changes";
  let description = [{
    The optimizer changes a `parameter`, and the forward pass a `statistic`. With
    `axes`, it is stored as that transpose of the tensor that users see. Its bytes
    belong at `onnx_offset` in the file that `df.training` holds.

        df.variable parameter "fc.bias" = dense<0.0> : tensor<10xf32>
  }];
  let arguments = (ins DF_VariableKindAttr:$kind, StrAttr:$name, ElementsAttr:$initial,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$axes,
                       DefaultValuedAttr<I64Attr, "0">:$onnx_offset);
  let assemblyFormat = "`` $kind $name (`axes` $axes^)? attr-dict `=` $initial";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Type getType() { return getInitial().getType(); }
    StateAttr getState(Role role) { return StateAttr::get(role, getNameAttr()); }
  }];
}

def DF_ReadOp : DF_Op<"read", [Pure]> {
  let summary = "What a buffer of the state holds when the function starts";
  let description = [{
    It is not a constant, so nothing that depends on it is folded or packed ahead
    of time. A function changes state by a result with a `df.writes` attribute.

        %w = df.read <value "fc.weight"> : tensor<10x64xf32>
  }];
  let arguments = (ins DF_StateAttr:$state);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = "$state attr-dict `:` type($result)";
}

#endif
