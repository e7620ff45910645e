// Pooling and its gradient.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/PoolEnums.td"

def DF_PoolOp : DF_LeadingOp<"pool", [SameOperandsAndResultElementType]> {
  let summary = "Combine each window of each channel";
  let description = [{
    The input is `[batch, spatial..., channels]`. Padding is ignored, except that
    `padded_mean` counts it in the divisor. With `ceil`, a last window may
    overhang the padding, if it does not start there.

        %y = df.pool max %x <size [2] stride [2] dilation [1] low [0] high [0]>
            : tensor<1x32x8xf32> -> tensor<1x16x8xf32>
  }];
  let arguments = (ins DF_PoolKind:$kind, DF_NumberTensor:$input, DF_WindowAttr:$window,
                       UnitAttr:$ceil);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = [{
    $kind $input $window (`ceil` $ceil^)? attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def DF_PoolArgmaxOp : DF_LeadingOp<"pool_argmax"> {
  let summary = "The position in each window of its first maximum";
  let description = [{
    A window's positions, or taps, are numbered in row-major order. The gradient of
    a max pool sends each value there.

        %taps = df.pool_argmax %x <size [2] stride [2] dilation [1] low [0] high [0]>
            : tensor<1x32x8xf32> -> tensor<1x16x8xi32>
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_WindowAttr:$window, UnitAttr:$ceil);
  let results = (outs DF_IntegerTensor:$result);
  let assemblyFormat = [{
    $input $window (`ceil` $ceil^)? attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def DF_PoolGradientOp : DF_LeadingOp<"pool_gradient",
    [AllElementTypesMatch<["gradient", "result"]>]> {
  let summary = "The gradient of a pool's input";
  let description = [{
    `max` also takes the `df.pool_argmax` of that input.

        %dx = df.pool_gradient max %dy, %taps <size [2] stride [2] dilation [1] low [0] high [0]>
            : (tensor<1x16x8xf32>, tensor<1x16x8xi32>) -> tensor<1x32x8xf32>
  }];
  let arguments = (ins DF_PoolKind:$kind, DF_FloatTensor:$gradient,
                       Optional<DF_IntegerTensor>:$argmax, DF_WindowAttr:$window, UnitAttr:$ceil);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    $kind $gradient (`,` $argmax^)? $window (`ceil` $ceil^)? attr-dict
    `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}
