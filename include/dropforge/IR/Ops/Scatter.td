// The op that updates elements by index.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/ScatterEnums.td"

def DF_ScatterOp : DF_LeadingOp<"scatter", [
    AllTypesMatch<["base", "result"]>, AllElementTypesMatch<["updates", "result"]>]> {
  let summary = "Update elements by index";
  let description = [{
    A copy of `base`, with `updates` applied in order to the elements that a
    `df.gather` with the same `indices` and `axis` reads. An index out of range
    changes nothing.

        %sums = df.scatter add %rows into %table[%ids] axis 0
            : (tensor<8x64xf32>, tensor<100x64xf32>, tensor<8xi64>) -> tensor<100x64xf32>
  }];
  let arguments = (ins DF_ScatterKind:$kind, DF_Tensor:$updates, DF_Tensor:$base,
                       Variadic<DF_IntegerTensor>:$indices, I64Attr:$axis);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = [{
    $kind $updates `into` $base `[` $indices `]` `axis` $axis attr-dict
    `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}
