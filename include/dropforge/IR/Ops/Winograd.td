// The ops that `--df-winograd` makes of a convolution.

include "dropforge/IR/Base.td"

def DF_WinogradInputOp : DF_LeadingOp<"winograd_input", [SameOperandsAndResultElementType]> {
  let summary = "The input transform of a Winograd convolution";
  let description = [{
    Turns `[batch, height, width, channels]` into `[batch, down, across, points*points,
    channels]`. A tile starts every `stride` pixels, the first at `-low`, and is zero
    outside the image. Each channel of it becomes `matrix * tile * transpose(matrix)`.
    With other matrices, the same op transforms filters and gradients.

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

def DF_WinogradOutputOp : DF_LeadingOp<"winograd_output", [SameOperandsAndResultElementType]> {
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

def DF_WinogradConvOp : DF_LeadingOp<"winograd_conv", [SameOperandsAndResultElementType]> {
  let summary = "A whole Winograd convolution, whose transformed tiles stay in cache";
  let description = [{
    A `df.winograd_input` by `forward`, a GEMM for each point of a tile, and a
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
