// A kernel, first as a group of fused ops and then as the launch of a function.

include "dropforge/IR/Base.td"
include "mlir/IR/SymbolInterfaces.td"

def DF_FusedOp : DF_Op<"fused", [Pure, IsolatedFromAbove, SingleBlock]> {
  let summary = "Ops that run as one kernel";
  let description = [{
    The body's arguments are the `inputs`. Only the yielded values reach memory;
    `--df-plan-memory` gives their `places`.

        %y = df.fused(%x) : (tensor<8xf32>) -> tensor<8xf32> {
        ^bb0(%a: tensor<8xf32>):
          %b = df.unary exp %a : tensor<8xf32>
          %c = df.binary add %a, %b : tensor<8xf32>
          df.yield %c : tensor<8xf32>
        }
  }];
  let arguments = (ins Variadic<DF_Value>:$inputs, OptionalAttr<DF_PlacesAttr>:$places);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    `(` $inputs `)` (`into` $places^)? attr-dict `:` functional-type($inputs, $outputs) $bodyRegion
  }];
  let hasRegionVerifier = 1;
}

def DF_LaunchOp : DF_Op<"launch", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Run a kernel";
  let description = [{
    What a `df.fused` becomes once its body is a function, which other launches
    may share. `nodes` names the ONNX nodes that it computes, and `checks` has the
    message of each element check that the kernel makes. `float_checks` has the
    positions in `checks` of those that test floats for being finite.

        %y = df.launch @exp_add(%x) into [#df.place<output 0 at 0>]
            {checks = [], nodes = "a, b"} : (tensor<8xf32>) -> tensor<8xf32>
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<DF_Value>:$inputs,
                       DF_PlacesAttr:$places, StrAttr:$nodes, StrArrayAttr:$checks,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$float_checks);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` `into` $places attr-dict `:` functional-type($inputs, $outputs)
  }];
}
