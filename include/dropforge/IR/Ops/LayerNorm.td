// Layer normalisation and its gradient.

include "dropforge/IR/Base.td"

def DF_LayerNormOp : DF_LeadingOp<"layer_norm", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Give each row a mean of 0 and a variance of 1";
  let description = [{
    `(input - mean) / sqrt(variance + epsilon)` along the last axis. The gain and
    the shift are separate ops, which fusion puts in the same kernel.

        %y = df.layer_norm %x epsilon 1.0e-5 : tensor<8x64xf32>

    With `rms` it is RMSNorm, which takes the mean to be 0: `input / sqrt(mean(input²) + epsilon)`.

        %y = df.layer_norm rms %x epsilon 1.0e-5 : tensor<8x64xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, F64Attr:$epsilon, UnitAttr:$rms);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = "(`rms` $rms^)? $input `epsilon` $epsilon attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def DF_LayerNormGradientOp : DF_LeadingOp<"layer_norm_gradient",
    [AllTypesMatch<["gradient", "input", "result"]>]> {
  let summary = "The gradient of a `df.layer_norm`'s input";
  let description = [{
        %dx = df.layer_norm_gradient %dy, %x epsilon 1.0e-5 : tensor<8x64xf32>
  }];
  let arguments = (ins DF_FloatTensor:$gradient, DF_FloatTensor:$input, F64Attr:$epsilon,
                       UnitAttr:$rms);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat =
      "(`rms` $rms^)? $gradient `,` $input `epsilon` $epsilon attr-dict `:` type($result)";
  let hasVerifier = 1;
}
