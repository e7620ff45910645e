// Layers: ops that have a kernel of their own, or that a pass must recognise.

#ifndef DROPFORGE_IR_LAYEROPS_TD
#define DROPFORGE_IR_LAYEROPS_TD

include "dropforge/IR/Dialect.td"

def DF_MatMulOp : DF_TensorOp<"matmul", "Anchor", [SameOperandsAndResultElementType]> {
  let summary = "Matrix product";
  let description = [{
    Multiplies `[batch..., M, K]` by `[batch..., K, N]`, or by one `[K, N]` that
    all batches share. With `packed`, `rhs` is the `df.pack` of that operand.

        %y = df.matmul %x, %w : (tensor<8x64xf32>, tensor<64x10xf32>) -> tensor<8x10xf32>
  }];
  let arguments = (ins DF_NumberTensor:$lhs, DF_NumberTensor:$rhs, UnitAttr:$packed);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = [{
    $lhs `,` (`packed` $packed^)? $rhs attr-dict `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

def DF_ConvOp : DF_TensorOp<"conv", "Anchor", [SameOperandsAndResultElementType]> {
  let summary = "Convolution, with zero padding";
  let description = [{
    The input is `[batch, spatial..., channels]` and the filter is
    `[taps..., channels/groups, outputs]`. A bias is a separate `add`. With
    `packed`, the filter is the `df.pack` of
    `[groups, taps*channels/groups, outputs/groups]`.

        %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
            : (tensor<1x32x8xf32>, tensor<3x8x16xf32>) -> tensor<1x32x16xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_FloatTensor:$filter, DF_WindowAttr:$window,
                       ConfinedAttr<I64Attr, [IntPositive]>:$groups, UnitAttr:$packed);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    $input `,` (`packed` $packed^)? $filter $window `groups` $groups attr-dict
    `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// Whether each output channel reads one input channel of its own.
    bool isDepthwise();
    /// Whether each group maps 1, 2, 4 or 8 channels onto as many, under a compact
    /// window. Whole groups then lie in a vector, and the filter needs no packing.
    bool hasNarrowGroups();
    /// Whether its kernel is a product, which reads a packed filter.
    bool isProduct() { return !isDepthwise() && !hasNarrowGroups(); }
  }];
}

def DF_ConvTransposeOp : DF_TensorOp<"conv_transpose", "Opaque",
    [SameOperandsAndResultElementType]> {
  let summary = "The transpose of a convolution";
  let description = [{
    The gradient of the input of the `df.conv` that has this filter, window and
    groups, and that turns a tensor like the result into one like `input`.
    `--df-decompose` makes convolutions of it.

        %x = df.conv_transpose %y, %w <size [2] stride [2] dilation [1] low [0] high [0]> groups 1
            : (tensor<1x16x4xf32>, tensor<2x8x4xf32>) -> tensor<1x32x8xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_FloatTensor:$filter, DF_WindowAttr:$window,
                       ConfinedAttr<I64Attr, [IntPositive]>:$groups);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    $input `,` $filter $window `groups` $groups attr-dict `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

def DF_PackOp : DF_TensorOp<"pack", "Injective", [SameOperandsAndResultElementType]> {
  let summary = "Cut a matrix into the panels that a register tile reads";
  let description = [{
    `[batch..., K, N]` becomes `[batch..., ceil(N/width), K, width]`, and zeros
    fill the last panel. On a constant, `--df-prepack` does it at compile time.

        %p = df.pack %w : tensor<64x40xf32> -> tensor<3x64x16xf32>
  }];
  let arguments = (ins DF_NumberTensor:$input);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def DF_WinogradInputOp : DF_TensorOp<"winograd_input", "Anchor", [SameOperandsAndResultElementType]> {
  let summary = "Transform each square tile of an image";
  let description = [{
    Turns `[batch, height, width, channels]` into `[batch, down, across, points*points,
    channels]`. A tile starts every `stride` pixels, the first at `-low`, and is zero
    outside the image. Each channel of it becomes `matrix * tile * transpose(matrix)`.

        %v = df.winograd_input %x by dense<[[1.0, 1.0], [1.0, -1.0]]> : tensor<2x2xf64> stride 2
            low [0, 0] : tensor<1x8x8x3xf32> -> tensor<1x4x4x4x3xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, F64ElementsAttr:$matrix,
                       ConfinedAttr<I64Attr, [IntPositive]>:$stride,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>:$low);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    $input `by` $matrix `stride` $stride `low` $low attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def DF_WinogradOutputOp : DF_TensorOp<"winograd_output", "Anchor", [SameOperandsAndResultElementType]> {
  let summary = "The output transform of a Winograd convolution";
  let description = [{
    Takes the layout that `df.winograd_input` gives, transforms it in the same way, and lays
    the tiles side by side. The last tiles may overhang the image.

    The result is the convolution of `image` by `factor`, with the padding `low`. Where
    a tile is not finite, or a pixel is far smaller than the tile's terms, it is computed
    directly from those two. `factor` is the `df.pack` of
    `[taps*taps*groups, channels/groups, outputs/groups]`.

        %y = df.winograd_output %v by dense<0.5> : tensor<2x4xf64> or %x, %w low [1, 1]
            : (tensor<1x4x4x16x8xf32>, tensor<1x8x7x3xf32>, tensor<9x1x3x8xf32>)
            -> tensor<1x8x7x8xf32>

    With `filter_gradient`, `factor` is the gradient of the convolution's result, and the
    result is that of its filter, as `[channels/groups, taps, taps, outputs]`.
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_FloatTensor:$image, DF_FloatTensor:$factor,
                       F64ElementsAttr:$matrix,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>:$low,
                       UnitAttr:$filter_gradient);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    $input `by` $matrix `or` (`filter_gradient` $filter_gradient^)? $image `,` $factor `low` $low
    attr-dict `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

def DF_WinogradConvOp : DF_TensorOp<"winograd_conv", "Anchor", [SameOperandsAndResultElementType]> {
  let summary = "A convolution over transformed tiles that never reach memory";
  let description = [{
    A `df.winograd_input` by `forward`, a product for each point of a tile, and a
    `df.winograd_output` by `back`. The filter is the `df.pack` of
    `[points*points, channels, outputs]`. `taps` is the filter before its transform,
    which `df.winograd_output` takes as its `factor`.

        %y = df.winograd_conv %x, %u by dense<1.0> : tensor<4x4xf64> and dense<1.0> : tensor<2x4xf64>
            or %w low [1, 1]
            : (tensor<1x8x8x3xf32>, tensor<16x1x3x8xf32>, tensor<9x1x3x8xf32>) -> tensor<1x8x8x8xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_FloatTensor:$filter, DF_FloatTensor:$taps,
                       F64ElementsAttr:$forward, F64ElementsAttr:$back,
                       ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>:$low);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    $input `,` $filter `by` $forward `and` $back `or` $taps `low` $low attr-dict
    `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

def DF_PoolKind : DF_Enum<"PoolKind", "a way to combine a window",
    [["Max", "max"], ["Mean", "mean"], ["PaddedMean", "padded_mean"]]>;
def DF_PoolKindAttr : DF_KeywordAttr<DF_PoolKind, "pool">;

def DF_PoolOp : DF_TensorOp<"pool", "Anchor", [SameOperandsAndResultElementType]> {
  let summary = "Combine each window of each channel";
  let description = [{
    The input is `[batch, spatial..., channels]`. Padding is ignored, except that
    `padded_mean` counts it in the divisor. With `ceil`, a last window may
    overhang the padding, if it does not start there.

        %y = df.pool max %x <size [2] stride [2] dilation [1] low [0] high [0]>
            : tensor<1x32x8xf32> -> tensor<1x16x8xf32>
  }];
  let arguments = (ins DF_PoolKindAttr:$kind, DF_NumberTensor:$input, DF_WindowAttr:$window,
                       UnitAttr:$ceil);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = [{
    `` $kind $input $window (`ceil` $ceil^)? attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def DF_BatchNormOp : DF_TensorOp<"batch_norm", "Opaque", [
    AllTypesMatch<["input", "result"]>, AllTypesMatch<["scale", "bias", "mean", "variance"]>,
    SameOperandsAndResultElementType]> {
  let summary = "Normalise each channel with given statistics";
  let description = [{
    `(input - mean) / sqrt(variance + epsilon) * scale + bias`, with one of each
    for every index of the last axis. `--df-fold-batch-norm` removes it.

        %y = df.batch_norm %x, %scale, %bias, %mean, %variance epsilon 1.0e-5
            : tensor<1x32x8xf32>, tensor<8xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_FloatTensor:$scale, DF_FloatTensor:$bias,
                       DF_FloatTensor:$mean, DF_FloatTensor:$variance, F64Attr:$epsilon);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    $input `,` $scale `,` $bias `,` $mean `,` $variance `epsilon` $epsilon attr-dict
    `:` type($input) `,` type($scale)
  }];
  let hasVerifier = 1;
}

def DF_BatchNormTrainingOp : DF_TensorOp<"batch_norm_training", "Opaque", [
    AllTypesMatch<["input", "output"]>, AllTypesMatch<["scale", "bias", "mean", "variance"]>,
    SameOperandsAndResultElementType]> {
  let summary = "Normalise each channel with its own statistics";
  let description = [{
    A `df.batch_norm` with the mean and the biased variance of `input`, which it
    also gives. `--df-decompose` removes it.

        %y, %mean, %variance = df.batch_norm_training %x, %scale, %bias epsilon 1.0e-5
            : tensor<4x32x8xf32>, tensor<8xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_FloatTensor:$scale, DF_FloatTensor:$bias,
                       F64Attr:$epsilon);
  let results = (outs DF_FloatTensor:$output, DF_FloatTensor:$mean, DF_FloatTensor:$variance);
  let assemblyFormat = [{
    $input `,` $scale `,` $bias `epsilon` $epsilon attr-dict `:` type($input) `,` type($scale)
  }];
  let hasVerifier = 1;
}

def DF_LayerNormOp : DF_TensorOp<"layer_norm", "Reduction", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Give each row a mean of 0 and a variance of 1";
  let description = [{
    `(input - mean) / sqrt(variance + epsilon)` along the last axis. The gain and
    the shift are separate ops, which fusion puts in the same kernel.

        %y = df.layer_norm %x epsilon 1.0e-5 : tensor<8x64xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, F64Attr:$epsilon);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = "$input `epsilon` $epsilon attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def DF_SoftmaxOp : DF_TensorOp<"softmax", "Reduction", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Turn each row into probabilities";
  let description = [{
    `exp(input - max) / sum(exp(input - max))` along the last axis. With `log`,
    the logarithm of that.

        %y = df.softmax %x : tensor<8x64xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, UnitAttr:$log);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = "(`log` $log^)? $input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def DF_Cell : DF_Enum<"Cell", "a recurrent cell",
    [["Relu", "relu"], ["Tanh", "tanh"], ["Lstm", "lstm"], ["Gru", "gru"]]>;
def DF_CellAttr : DF_KeywordAttr<DF_Cell, "cell">;

def DF_RecurrentOp : DF_Op<"recurrent", [Pure]> {
  let summary = "A recurrent layer that cuDNN has";
  let description = [{
    Only for a GPU; every other recurrent layer is a `df.scan`. The input is
    `[steps, batch, features]`, and the output `[steps, batch, directions*hidden]`.
    The weights and the states have ONNX's layouts. An LSTM has two states, and a
    GRU applies its reset gate after the product.

        %y, %h = df.recurrent tanh %x, %w, %r, %b from %h0
            : (tensor<9x4x3xf32>, tensor<1x8x3xf32>, tensor<1x8x8xf32>, tensor<1x16xf32>,
               tensor<1x4x8xf32>) -> (tensor<9x4x8xf32>, tensor<1x4x8xf32>)
  }];
  let arguments = (ins DF_CellAttr:$cell, DF_FloatTensor:$input, DF_FloatTensor:$weights,
                       DF_FloatTensor:$recurrence, DF_FloatTensor:$biases,
                       Variadic<DF_FloatTensor>:$initial);
  let results = (outs DF_FloatTensor:$output, Variadic<DF_FloatTensor>:$last);
  let assemblyFormat = [{
    `` $cell $input `,` $weights `,` $recurrence `,` $biases `from` $initial attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

#endif
