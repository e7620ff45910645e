// The gradients that need a kernel of their own. All others are graphs of ordinary ops.

#ifndef DROPFORGE_IR_GRADIENTOPS_TD
#define DROPFORGE_IR_GRADIENTOPS_TD

include "dropforge/IR/LayerOps.td"

def DF_FilterGradientOp : DF_TensorOp<"filter_gradient", "Anchor",
    [SameOperandsAndResultElementType]> {
  let summary = "The gradient of a convolution's filter";
  let description = [{
    `gradient` is that of the `df.conv` of `input`. The result has one more axis
    than the filter, in front: each index holds the sum over one share of the
    pixels, so that the shares can run in parallel.

        %dw = df.filter_gradient %x, %dy <size [3] stride [1] dilation [1] low [1] high [1]>
            groups 1 : (tensor<1x32x8xf32>, tensor<1x32x16xf32>) -> tensor<1x3x8x16xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_FloatTensor:$gradient, DF_WindowAttr:$window,
                       ConfinedAttr<I64Attr, [IntPositive]>:$groups);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    $input `,` $gradient $window `groups` $groups attr-dict `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = "bool isDepthwise();";
}

def DF_PoolArgmaxOp : DF_TensorOp<"pool_argmax", "Anchor"> {
  let summary = "Which tap of each window is the first to hold its maximum";
  let description = [{
    Taps are numbered in row-major order.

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

def DF_PoolGradientOp : DF_TensorOp<"pool_gradient", "Anchor",
    [AllElementTypesMatch<["gradient", "result"]>]> {
  let summary = "The gradient of a pool's input";
  let description = [{
    `max` also takes the `df.pool_argmax` of that input.

        %dx = df.pool_gradient max %dy, %taps <size [2] stride [2] dilation [1] low [0] high [0]>
            : (tensor<1x16x8xf32>, tensor<1x16x8xi32>) -> tensor<1x32x8xf32>
  }];
  let arguments = (ins DF_PoolKindAttr:$kind, DF_FloatTensor:$gradient,
                       Optional<DF_IntegerTensor>:$argmax, DF_WindowAttr:$window, UnitAttr:$ceil);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    `` $kind $gradient (`,` $argmax^)? $window (`ceil` $ceil^)? attr-dict
    `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

def DF_LayerNormGradientOp : DF_TensorOp<"layer_norm_gradient", "Reduction",
    [AllTypesMatch<["gradient", "input", "result"]>]> {
  let summary = "The gradient of a `df.layer_norm`'s input";
  let description = [{
        %dx = df.layer_norm_gradient %dy, %x epsilon 1.0e-5 : tensor<8x64xf32>
  }];
  let arguments = (ins DF_FloatTensor:$gradient, DF_FloatTensor:$input, F64Attr:$epsilon);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = "$gradient `,` $input `epsilon` $epsilon attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def DF_SoftmaxGradientOp : DF_TensorOp<"softmax_gradient", "Reduction",
    [AllTypesMatch<["gradient", "output", "result"]>]> {
  let summary = "The gradient of a `df.softmax`'s input, from its output";
  let description = [{
        %dx = df.softmax_gradient %dy, %y : tensor<8x64xf32>
  }];
  let arguments = (ins DF_FloatTensor:$gradient, DF_FloatTensor:$output, UnitAttr:$log);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = "(`log` $log^)? $gradient `,` $output attr-dict `:` type($result)";
  let hasVerifier = 1;
}

#endif
