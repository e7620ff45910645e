// The op that grows a session's state in place.

include "dropforge/IR/Base.td"

def DF_AppendOp : DF_Op<"append", [SameOperandsAndResultElementType]> {
  let summary = "Add rows to the end of a state, in place";
  let description = [{
    It has the value of a `df.concat` along the first axis. `past` is an argument
    that is state, or a view of one, and the function returns the result as that
    state's next value. The two share one buffer, which the runtime makes large enough.

    The op has no kernel. The memory plan puts `rows` right after `past`, so the
    kernel that computes them, whatever it is, writes them to their final place.

        %present = df.append %past, %new
            : (tensor<?x64xf32, #df.dims<past, 64>>, tensor<1x64xf32>)
            -> tensor<?x64xf32, #df.dims<past + 1, 64>>
  }];
  let arguments = (ins DF_Tensor:$past, DF_Tensor:$rows);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "$past `,` $rows attr-dict `:` functional-type(operands, $result)";
  let hasVerifier = 1;
}
