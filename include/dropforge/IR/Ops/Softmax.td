// Softmax and its gradient.

include "dropforge/IR/Base.td"

def DF_SoftmaxOp : DF_LeadingOp<"softmax", [AllTypesMatch<["input", "result"]>]> {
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

def DF_SoftmaxGradientOp : DF_LeadingOp<"softmax_gradient",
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
