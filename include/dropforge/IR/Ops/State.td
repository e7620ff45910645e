// What a module trains, and how its functions reach that state.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/StateEnums.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"

def DF_TrainingOp : DF_Op<"training", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Marks a module that trains, and names its loss and its optimizer";
  let description = [{
    The loss reads result number `of` of `@forward`, which is the model in
    training mode. `@main` is the same model as inference runs it. `onnx` is an
    ONNX file of `@main` with the variables' bytes left out, from which the runtime
    exports. `replaced` has the frozen weights that did not come from the source file,
    which a checkpoint must therefore hold. `reduction` says whether the loss is a mean
    or a sum over the examples of a batch. `--df-add-loss` sets it, and takes the user's
    `stated_reduction` where it can prove neither.

        df.training cross_entropy of 0 class_axis -1 optimizer adamw
  }];
  let arguments = (ins DF_Loss:$loss, ConfinedAttr<I64Attr, [IntNonNegative]>:$output,
                       DefaultValuedAttr<I64Attr, "-1">:$class_axis, DF_Optimizer:$optimizer,
                       OptionalAttr<ElementsAttr>:$onnx, OptionalAttr<DictionaryAttr>:$replaced,
                       DefaultValuedAttr<DF_LossReduction, "LossReduction::Mean">:$reduction,
                       OptionalAttr<DF_LossReduction>:$stated_reduction);
  let assemblyFormat = [{
    $loss `of` $output (`class_axis` $class_axis^)? `optimizer` $optimizer (`onnx` $onnx^)?
    (`reduction` $reduction^)? (`stated_reduction` $stated_reduction^)? attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::llvm::ArrayRef<::mlir::NamedAttribute> getReplacedWeights() {
      return getReplacedAttr() ? getReplacedAttr().getValue() : ::llvm::ArrayRef<::mlir::NamedAttribute>();
    }
  }];
}

def DF_VariableOp : DF_Op<"variable", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "A tensor that training changes";
  let description = [{
    The optimizer changes a `parameter`, and the forward pass a `statistic`. With
    `axes`, it is stored as that transpose of the tensor that users see. Its bytes
    belong at `onnx_offset` in the file that `df.training` holds.

        df.variable parameter "fc.bias" = dense<0.0> : tensor<10xf32>
  }];
  let arguments = (ins DF_VariableKind:$kind, StrAttr:$name, ElementsAttr:$initial,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$axes,
                       DefaultValuedAttr<I64Attr, "0">:$onnx_offset);
  let assemblyFormat = "$kind $name (`axes` $axes^)? attr-dict `=` $initial";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Type getType() { return getInitial().getType(); }
    StateAttr getState(Role role) { return StateAttr::get(role, getNameAttr()); }
  }];
}

def DF_ReadOp : DF_Op<"read", [Pure]> {
  let summary = "The contents of a variable's buffer, or a setting, when the function starts";
  let description = [{
    It is not a constant, so nothing that depends on it is folded or packed ahead
    of time. A function changes state by a result with a `df.writes` attribute.

        %w = df.read <value "fc.weight"> : tensor<10x64xf32>
  }];
  let arguments = (ins DF_StateAttr:$state);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = "$state attr-dict `:` type($result)";
}
