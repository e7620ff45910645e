// What a module trains, and how its functions reach that state.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/StateEnums.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"

def DF_TrainingOp : DF_Op<"training", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Marks a module that trains, and names its loss and its optimizer";
  let description = [{
    The loss reads result number `of` of `@forward`, which is the model in
    training mode. `@main` is the same model as inference runs it. `onnx` is an
    ONNX file of `@main` without the initializers that are a `df.variable` or a `df.frozen`,
    from which the runtime exports. `data_files` names the source model's files of external
    data, which an export must leave alone. `reduction` says whether the loss is a mean
    or a sum over the examples of a batch. `--df-add-loss` sets it, and takes the user's
    `stated_reduction` where it can prove neither. `label_smoothing` and `class_weights`,
    which is an `f64` vector, are those of PyTorch's cross-entropy.

        df.training cross_entropy of 0 class_axis -1 optimizer adamw
  }];
  let arguments = (ins DF_Loss:$loss, ConfinedAttr<I64Attr, [IntNonNegative]>:$output,
                       DefaultValuedAttr<I64Attr, "-1">:$class_axis, DF_Optimizer:$optimizer,
                       OptionalAttr<ElementsAttr>:$onnx, OptionalAttr<StrArrayAttr>:$data_files,
                       DefaultValuedAttr<DF_LossReduction, "LossReduction::Mean">:$reduction,
                       OptionalAttr<DF_LossReduction>:$stated_reduction,
                       OptionalAttr<F64Attr>:$label_smoothing,
                       OptionalAttr<ElementsAttr>:$class_weights);
  let assemblyFormat = [{
    $loss `of` $output (`class_axis` $class_axis^)? `optimizer` $optimizer (`onnx` $onnx^)?
    (`reduction` $reduction^)? (`stated_reduction` $stated_reduction^)? attr-dict
  }];
  let hasVerifier = 1;
}

def DF_VariableOp : DF_Op<"variable", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "A tensor that training changes";
  let description = [{
    The optimizer changes a `parameter`, and the forward pass a `statistic`. With
    `axes`, it is stored as that transpose of the tensor that users see. In a model with
    adapters, `torch_name` is its name in PyTorch if that is known, and `torch_transposed`
    says that PyTorch has the transpose of what users see.

        df.variable parameter "fc.bias" = dense<0.0> : tensor<10xf32>
  }];
  let arguments = (ins DF_VariableKind:$kind, StrAttr:$name, ElementsAttr:$initial,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$axes,
                       OptionalAttr<StrAttr>:$torch_name, UnitAttr:$torch_transposed);
  let assemblyFormat = "$kind $name (`axes` $axes^)? attr-dict `=` $initial";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::Type getType() { return getInitial().getType(); }
    StateAttr getState(Role role) { return StateAttr::get(role, getNameAttr()); }
  }];
}

def DF_FrozenOp : DF_Op<"frozen", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "An initializer that training leaves alone, but that the runtime must read";
  let description = [{
    An export writes it, and so does a checkpoint if it is `replaced`, that is, if it did not
    come from the source file. No function refers to this op. They use a `df.constant` of the
    same value, and a module stores equal bytes once.

        df.frozen "fc.weight" {replaced} = dense<1.0> : tensor<10x64xf32>

    With an `original` type, `value` is the copy that `--df-share-frozen-weights` has laid out for
    the kernels. The other attributes then say how, as the fields of `DfWeightLayout` do in `abi.h`.
  }];
  let arguments = (ins StrAttr:$name, ElementsAttr:$value, UnitAttr:$replaced,
                       OptionalAttr<TypeAttr>:$original, OptionalAttr<TypeAttr>:$element,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$sizes,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$strides,
                       DefaultValuedAttr<I64Attr, "0">:$columns,
                       DefaultValuedAttr<I64Attr, "0">:$width, UnitAttr:$flipped);
  let builders = [OpBuilder<(ins "StringRef":$name, "ElementsAttr":$value, "bool":$replaced),
      "build($_builder, $_state, name, value, replaced, nullptr, nullptr);">];
  let assemblyFormat = "$name attr-dict `=` $value";
  let hasVerifier = 1;
}

def DF_AdapterOp : DF_Op<"adapter", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Says that two variables are a low-rank adapter of a frozen weight";
  let description = [{
    The variables are `NAME.lora_A` and `NAME.lora_B`. The functions already compute with them,
    so this op only serves checkpoints and exports. With `merge`, an export adds that multiple
    of `B A` to the `df.frozen` named `weight`, or its transpose if the weight is `transposed`.
    Without, the exported graph has the adapter's own nodes.

        df.adapter "fc" of "fc.weight" alpha 16.0 dropout 0.1 merge 2.0
  }];
  let arguments = (ins StrAttr:$name, StrAttr:$weight, F64Attr:$alpha, F64Attr:$dropout,
                       OptionalAttr<F64Attr>:$merge, UnitAttr:$transposed);
  let assemblyFormat =
      "$name `of` $weight `alpha` $alpha `dropout` $dropout (`merge` $merge^)? attr-dict";
  let hasVerifier = 1;
}

def DF_ReadOp : DF_Op<"read", [Pure]> {
  let summary = "The contents of a variable's buffer, or a setting, when the function starts";
  let description = [{
    It is not a constant, so nothing that depends on it is folded or packed ahead
    of time. A function changes state by a result with a `df.writes` attribute.

        %w = df.read <value "fc.weight"> : tensor<10x64xf32>

    The empty name stands for the buffers of all parameters together, as `State.h` describes. A
    setting of rank 1 or more lists the setting `NAME.PARAMETER` of each parameter.
  }];
  let arguments = (ins DF_StateAttr:$state);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = "$state attr-dict `:` type($result)";
}
