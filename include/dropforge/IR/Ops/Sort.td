// The op behind TopK, Unique and NonMaxSuppression.

include "dropforge/IR/Base.td"

def DF_SortOp : DF_LeadingOp<"sort"> {
  let summary = "The indices that sort each row, or the first of them";
  let description = [{
    The result's type says how many, which must not be more than a row has. Equal
    elements keep their order, and NaN is the largest.

        %best = df.sort descending %x : tensor<8x64xf32> -> tensor<8x5xi64>
  }];
  let arguments = (ins DF_NumberTensor:$input, UnitAttr:$descending);
  let results = (outs DF_IntegerTensor:$result);
  let assemblyFormat = [{
    (`descending` $descending^)? $input attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}
