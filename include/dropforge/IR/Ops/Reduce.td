// Reductions and prefix sums.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/ReduceEnums.td"

def DF_ReduceOp : DF_LeadingOp<"reduce", [SameOperandsAndResultElementType]> {
  let summary = "Combine the elements along some axes";
  let description = [{
    The `axes` ascend, and keep a size of 1 in the result. `mean` takes floats.

        %y = df.reduce mean %x axes [1] : tensor<8x64xf32> -> tensor<8x1xf32>
  }];
  let arguments = (ins DF_ReduceKind:$kind, DF_NumberTensor:$input, DenseI64ArrayAttr:$axes);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = "$kind $input `axes` $axes attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def DF_CumulateOp : DF_LeadingOp<"cumulate", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Running sums or products along one axis";
  let description = [{
    Each element is combined with all before it. The kind is `sum` or `product`.

        %y = df.cumulate sum %x axis 1 : tensor<8x64xf32>
  }];
  let arguments = (ins DF_ReduceKind:$kind, DF_NumberTensor:$input, I64Attr:$axis);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = "$kind $input `axis` $axis attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def DF_ExtremesOp : DF_LeadingOp<"extremes", [SameOperandsAndResultElementType]> {
  let summary = "The least and the greatest element of each row, in one pass";
  let description = [{
    The result is `[2, rows]`, with the minima first. Each is what a `df.reduce` gives.

        %e = df.extremes %x : tensor<8x64xf32> -> tensor<2x8xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}
