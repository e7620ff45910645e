// The stages into which a GPU splits a reduction or a sort, so that many blocks can work on it.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/ReduceEnums.td"

def DF_PartialReduceOp : DF_LeadingOp<"partial_reduce", [SameOperandsAndResultElementType]> {
  let summary = "A `df.reduce` of each of several parts of the elements";
  let description = [{
    The result has one more axis in front, for the parts. Each element is in one part, and the
    kernel decides in which. A part may be empty. The kind is not `mean`.

        %parts = df.partial_reduce sum %x axes [0] : tensor<4096x64xf32> -> tensor<32x1x64xf32>
  }];
  let arguments = (ins DF_ReduceKind:$kind, DF_NumberTensor:$input, DenseI64ArrayAttr:$axes);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = "$kind $input `axes` $axes attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def DF_TopIndicesOp : DF_LeadingOp<"top_indices"> {
  let summary = "The indices that a `df.sort` gives, but in ascending order";
  let description = [{
    Finding the first few elements of a long row takes far less work than ordering the row.

        %best = df.top_indices descending %x : tensor<8x4096xf32> -> tensor<8x5xi64>
  }];
  let arguments = (ins DF_NumberTensor:$input, UnitAttr:$descending);
  let results = (outs DF_IntegerTensor:$result);
  let assemblyFormat = [{
    (`descending` $descending^)? $input attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def DF_MergeRunsOp : DF_LeadingOp<"merge_runs"> {
  let summary = "A `df.sort` of rows that consist of sorted runs";
  let description = [{
    The last two axes of the input are one row, and it must already be in order along the last.

        %order = df.merge_runs %x : tensor<8x4x1024xf32> -> tensor<8x4000xi64>
  }];
  let arguments = (ins DF_NumberTensor:$input, UnitAttr:$descending);
  let results = (outs DF_IntegerTensor:$result);
  let assemblyFormat = [{
    (`descending` $descending^)? $input attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}
