// The ops that call cuDNN and cuBLASLt. There is one for each routine that the runtime has.
//
// A new routine needs an op here, an enumerator and a struct in abi.h, an encoder in
// codegen/CUDA/LibraryCalls.cpp, and a case in runtime/CUDA/LibraryCalls.cpp.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/LibraryCallEnums.td"
include "dropforge/IR/Ops/RecurrentEnums.td"

def DF_LibraryCallInterface : OpInterface<"LibraryCallOp"> {
  let cppNamespace = "::dropforge";
  let description = [{
    A call to a GPU's library. It shares no kernel with other ops, and the memory
    plan gives its results their `places`.
  }];
  let methods = [
    InterfaceMethod<"The routine that it calls.", "::dropforge::Routine", "getRoutine">,
    InterfaceMethod<"The operand that the first result may overwrite, or null.",
                    "::mlir::Value", "getInPlaceOperand", (ins), "", "return nullptr;">];
}

// `inputs` are the op's operands and attributes, and `syntax` spells those that have a syntax.
// `overrides` names the interface's methods that the op defines for itself.
class DF_LibraryCallOp<string mnemonic, string routine, dag inputs, string syntax,
                       list<Trait> traits, list<string> overrides = []>
    : DF_Op<mnemonic, traits # [DeclareOpInterfaceMethods<DF_LibraryCallInterface, overrides>]> {
  let arguments = !con(inputs, (ins OptionalAttr<DF_PlacesAttr>:$places));
  let assemblyFormat =
      syntax # " (`into` $places^)? attr-dict `:` functional-type(operands, results)";
  let extraClassDefinition = "Routine $cppClass::getRoutine() { return Routine::" # routine # "; }";
  let hasVerifier = 1;
}

def DF_CublasMatMulOp : DF_LibraryCallOp<"cublaslt_matmul", "MatMul",
    (ins DF_FloatTensor:$lhs, DF_FloatTensor:$rhs, Optional<DF_FloatTensor>:$bias,
         Optional<DF_FloatTensor>:$residual, DF_DimsAttr:$sizes,
         OptionalAttr<DF_DimsAttr>:$lhs_view, OptionalAttr<DF_DimsAttr>:$rhs_view,
         UnitAttr:$transpose_lhs, UnitAttr:$transpose_rhs, UnitAttr:$gelu_tanh, UnitAttr:$tf32),
    "$lhs (`view` custom<DimList>($lhs_view)^)? `,` $rhs (`view` custom<DimList>($rhs_view)^)? "
        # "(`bias` $bias^)? (`residual` $residual^)? `sizes` custom<DimList>($sizes)",
    [NoMemoryEffect, SameOperandsAndResultElementType, AttrSizedOperandSegments]> {
  let summary = "A matmul by cuBLASLt";
  let description = [{
    `sizes` is `[batches, M, N, K]`. Whatever their shapes, the elements of `lhs` are
    read as `[batches, M, K]`, those of `rhs` as `[batches, K, N]`, and those of the
    result as `[batches, M, N]`. A transposed operand is stored with the last two
    swapped. An operand with a `view` is not dense. The view has the position of its first
    element, the stride of its batches, and that of its stored rows.

    The call adds a `residual` of the result's size. A single batch may also have a `bias`
    of N elements, and last `gelu_tanh`. With `tf32`, cuBLASLt may round `f32` operands to TF32.

        %y = df.cublaslt_matmul %x, %w bias %b sizes [1, 8, 5, 3] {transpose_rhs}
            : (tensor<8x3xf32>, tensor<5x3xf32>, tensor<5xf32>) -> tensor<8x5xf32>
  }];
  let results = (outs DF_FloatTensor:$result);
}

// `epilogue` has any further operands and attributes, and `syntax` spells them.
class DF_CudnnConvBase<string mnemonic, string routine, string first, string second,
                       dag epilogue = (ins), string syntax = "", list<Trait> traits = []>
    : DF_LibraryCallOp<mnemonic, routine,
        !con(!dag(ins, [DF_FloatTensor, DF_FloatTensor], [first, second]), epilogue,
             (ins DF_WindowAttr:$window, ConfinedAttr<I64Attr, [IntPositive]>:$groups,
                  UnitAttr:$channels_first, UnitAttr:$tf32)),
        "$" # first # " `,` $" # second # " $window `groups` $groups " # syntax,
        traits # [NoMemoryEffect, SameOperandsAndResultElementType]> {
  let results = (outs DF_FloatTensor:$result);
}

def DF_CudnnConvOp : DF_CudnnConvBase<"cudnn_conv", "Conv", "input", "filter",
    (ins Optional<DF_FloatTensor>:$bias, Optional<DF_FloatTensor>:$residual, UnitAttr:$relu),
    "(`bias` $bias^)? (`residual` $residual^)?", [AttrSizedOperandSegments]> {
  let summary = "A convolution by cuDNN";
  let description = [{
    A `df.conv` over at most three spatial axes, whose filter has cuDNN's layout:
    `[output channels, taps..., input channels / groups]`. With `channels_first`, the last axis
    of the filter and of both images comes second instead. With `tf32`, cuDNN may round `f32`
    operands to TF32.

    With its channels last, and any type but `f64`, it may have an epilogue: a `bias` for each
    output channel, a `residual` of the result's shape, and then a `relu` that keeps a NaN.

        %y = df.cudnn_conv %x, %f <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
            : (tensor<2x9x4xf32>, tensor<6x3x4xf32>) -> tensor<2x7x6xf32>
  }];
}

def DF_CudnnConvTransposeOp
    : DF_CudnnConvBase<"cudnn_conv_transpose", "ConvTranspose", "input", "filter"> {
  let summary = "A transposed convolution by cuDNN";
  let description = [{
    The gradient of a `df.cudnn_conv` with respect to its input, given that of its result.

        %dx = df.cudnn_conv_transpose %dy, %f <size [3] stride [1] dilation [1] low [0] high [0]>
            groups 1 : (tensor<2x7x6xf32>, tensor<6x3x4xf32>) -> tensor<2x9x4xf32>
  }];
}

def DF_CudnnFilterGradientOp
    : DF_CudnnConvBase<"cudnn_filter_gradient", "FilterGradient", "input", "gradient"> {
  let summary = "The gradient of a convolution's filter, by cuDNN";
  let description = [{
    The gradient of a `df.cudnn_conv` with respect to its filter, given that of its result.

        %df = df.cudnn_filter_gradient %x, %dy <size [3] stride [1] dilation [1] low [0] high [0]>
            groups 1 : (tensor<2x9x4xf32>, tensor<2x7x6xf32>) -> tensor<6x3x4xf32>
  }];
}

// `more` has the operands that follow those of the forward call.
class DF_CudnnAttentionBase<string mnemonic, string routine, dag more = (ins), string syntax = "">
    : DF_LibraryCallOp<mnemonic, routine,
        !con((ins DF_FloatTensor:$queries, DF_FloatTensor:$keys, DF_FloatTensor:$values,
                  Optional<DF_FloatTensor>:$bias, Optional<DF_IntegerTensor>:$seed), more,
             (ins DF_DimsAttr:$sizes, DF_DimsAttr:$query_view, DF_DimsAttr:$key_view,
                  DF_DimsAttr:$value_view, F64Attr:$scale, OptionalAttr<F64Attr>:$ratio,
                  UnitAttr:$causal)),
        "$queries `view` custom<DimList>($query_view) `,` $keys `view` custom<DimList>($key_view) "
            # "`,` $values `view` custom<DimList>($value_view) `sizes` custom<DimList>($sizes) "
            # "`scale` $scale (`bias` $bias^)? (`seed` $seed^)? (`ratio` $ratio^)? " # syntax,
        [NoMemoryEffect, AttrSizedOperandSegments]>;

def DF_CudnnAttentionOp : DF_CudnnAttentionBase<"cudnn_attention", "Attention"> {
  let summary = "Fused attention by cuDNN, in half precision";
  let description = [{
    `sizes` is `[batch, queries, keys, heads, heads of keys, key size, value size]`. The queries,
    keys and values are read as `[batch, length, heads, size]`, whatever their shapes. Each view
    has the position of the first element, and the strides of the first three of those axes.

    The `bias` must be finite. It is `[batch, heads, queries, keys]`, and each of the first three
    may be 1. With `causal`, query i sees only the keys up to i. With a `ratio` the weights have a
    dropout, whose mask is a function of the two `i64` in `seed`.

    The optional `statistics`, `[batch, heads, queries]` of `f32`, are each row's log-sum-exp.

        %y = df.cudnn_attention %q view [0, 64, 16, 8], %k view [0, 64, 16, 8],
            %v view [0, 64, 16, 8] sizes [1, 4, 4, 2, 2, 8, 8] scale 0.5 {causal}
            : (tensor<4x16xf16>, tensor<4x16xf16>, tensor<4x16xf16>) -> tensor<1x4x2x8xf16>
  }];
  let results = (outs DF_FloatTensor:$output, Optional<DF_FloatTensor>:$statistics);
}

def DF_CudnnAttentionGradientOp
    : DF_CudnnAttentionBase<"cudnn_attention_gradient", "AttentionGradient",
        (ins DF_FloatTensor:$output, DF_FloatTensor:$statistics, DF_FloatTensor:$gradient),
        "`to` $output `,` $statistics `from` $gradient"> {
  let summary = "The gradients of a `df.cudnn_attention`";
  let description = [{
    Takes the forward call's operands and results, and the gradient of its output. The results
    are dense, and those of the keys and values are summed over each group of heads.

        %d:3 = df.cudnn_attention_gradient %q view [0, 32, 8, 8], %q view [0, 32, 8, 8],
            %q view [0, 32, 8, 8] sizes [1, 4, 4, 1, 1, 8, 8] scale 0.5 to %y, %sums from %dy
            : (tensor<4x8xf16>, tensor<4x8xf16>, tensor<4x8xf16>, tensor<1x4x1x8xf16>,
               tensor<1x1x4xf32>, tensor<1x4x1x8xf16>)
            -> (tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>)
  }];
  let results = (outs DF_FloatTensor:$queries_gradient, DF_FloatTensor:$keys_gradient,
                      DF_FloatTensor:$values_gradient);
}

// cuDNN's calls share one generator, which the first of them to run seeds. `node_seed` is a digest
// of the ONNX seeds of the op's own dropouts, and `seed` one of all `node_seed`s in its function.
defvar DF_CudnnSeeds = (ins DefaultValuedOptionalAttr<UI32Attr, "0">:$node_seed,
                            DefaultValuedOptionalAttr<UI32Attr, "0">:$seed);

def DF_CudnnDropoutOp : DF_LibraryCallOp<"cudnn_dropout", "Dropout",
    !con((ins DF_FloatTensor:$input, F64Attr:$ratio), DF_CudnnSeeds), "$input `ratio` $ratio",
    [MemoryEffects<[MemWrite]>, DeclareOpInterfaceMethods<DF_ResourceOpInterface>],
    ["getInPlaceOperand"]> {
  let summary = "Draw a dropout mask with cuDNN, and apply it";
  let description = [{
    The mask goes to the `reserve`, one bit for each element, in an order that only
    cuDNN knows. Drawing advances the session's generator, so the op keeps its order
    and is never merged. The first draw of a session seeds that generator, from the
    session's key and `seed`, which is a digest of the function's `node_seed`s.

        %y, %reserve = df.cudnn_dropout %x ratio 0.5
            : (tensor<8x9xf32>) -> (tensor<8x9xf32>, tensor<3xi32>)
  }];
  let results = (outs DF_FloatTensor:$output, DF_IntegerTensor:$reserve);
}

def DF_CudnnDropoutGradientOp : DF_LibraryCallOp<"cudnn_dropout_gradient", "DropoutGradient",
    (ins DF_FloatTensor:$input, DF_IntegerTensor:$reserve, F64Attr:$ratio),
    "$input `,` $reserve `ratio` $ratio",
    [NoMemoryEffect, DeclareOpInterfaceMethods<DF_ResourceOpInterface>], ["getInPlaceOperand"]> {
  let summary = "Apply the mask of a `df.cudnn_dropout` to another tensor";
  let description = [{
    This is the dropout's gradient, and also the only way to read its mask.

        %dx = df.cudnn_dropout_gradient %dy, %reserve ratio 0.5
            : (tensor<8x9xf32>, tensor<3xi32>) -> tensor<8x9xf32>
  }];
  let results = (outs DF_FloatTensor:$output);
}

// The attributes that a stack of recurrent layers shares with its gradient.
defvar DF_CudnnRnnAttributes = !con(
    (ins DF_Cell:$cell, I64Attr:$site, OptionalAttr<F64Attr>:$ratio, UnitAttr:$tf32),
    DF_CudnnSeeds);

def DF_CudnnRnnOp : DF_LibraryCallOp<"cudnn_rnn", "Rnn",
    !con((ins DF_FloatTensor:$input, Variadic<DF_FloatTensor>:$initial,
              Variadic<DF_FloatTensor>:$weights),
         DF_CudnnRnnAttributes, (ins UnitAttr:$keeps_reserve)),
    "$cell $input `from` `(` $initial `)` `layers` `(` $weights `)` `site` $site (`ratio` $ratio^)?",
    [AttrSizedOperandSegments, DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
     DeclareOpInterfaceMethods<DF_ResourceOpInterface>]> {
  let summary = "A stack of recurrent layers, by cuDNN";
  let description = [{
    Several `df.recurrent`s, each of which feeds the next. `weights` has each layer's
    weights, recurrence and biases in turn, and the states are those of all layers,
    concatenated. With a `ratio` there is a dropout between each two layers, which
    draws as a `df.cudnn_dropout` does.

    With `keeps_reserve`, the call leaves what its gradient needs in a reserve space.
    Only cuDNN knows that space's size, so the runtime keeps one for each `site`.

        %y, %h = df.cudnn_rnn tanh %x from(%h0) layers(%w, %r, %b) site 0
            : (tensor<9x4x3xf32>, tensor<1x4x8xf32>, tensor<1x8x3xf32>, tensor<1x8x8xf32>,
               tensor<1x16xf32>) -> (tensor<9x4x8xf32>, tensor<1x4x8xf32>)
  }];
  let results = (outs DF_FloatTensor:$output, Variadic<DF_FloatTensor>:$last);
  let extraClassDeclaration = [{
    int64_t getLayerCount() { return int64_t(getWeights().size()) / 3; }
  }];
}

def DF_CudnnRnnGradientOp : DF_LibraryCallOp<"cudnn_rnn_gradient", "RnnGradient",
    !con((ins DF_FloatTensor:$input, Variadic<DF_FloatTensor>:$initial, DF_FloatTensor:$output,
              DF_FloatTensor:$output_gradient, Variadic<DF_FloatTensor>:$last_gradients),
         DF_CudnnRnnAttributes),
    "$cell $input `from` `(` $initial `)` `to` $output `gradients` $output_gradient `(` "
        # "$last_gradients `)` `site` $site (`ratio` $ratio^)?",
    [NoMemoryEffect, SameVariadicOperandSize, DeclareOpInterfaceMethods<DF_ResourceOpInterface>]> {
  let summary = "The gradients of a `df.cudnn_rnn`";
  let description = [{
    Takes the forward call's input, initial states and output, and a gradient for each
    of its results. Gives a gradient for each of its operands. The runtime still has
    the weights and the reserve space of the forward call with the same `site`.

        %d:5 = df.cudnn_rnn_gradient tanh %x from(%h0) to %y gradients %dy(%dh) site 0
            : (tensor<9x4x3xf32>, tensor<1x4x8xf32>, tensor<9x4x8xf32>, tensor<9x4x8xf32>,
               tensor<1x4x8xf32>) -> (tensor<9x4x3xf32>, tensor<1x4x8xf32>, tensor<1x8x3xf32>,
               tensor<1x8x8xf32>, tensor<1x16xf32>)
  }];
  let results = (outs DF_FloatTensor:$input_gradient, Variadic<DF_FloatTensor>:$other_gradients);
  let extraClassDeclaration = [{
    ::mlir::ValueRange getInitialGradients() {
      return getOtherGradients().take_front(getInitial().size());
    }
    ::mlir::ValueRange getWeightGradients() {
      return getOtherGradients().drop_front(getInitialGradients().size());
    }
  }];
}
