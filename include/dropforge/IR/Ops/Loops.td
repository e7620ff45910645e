// Loops, first with their bodies inline and then outlined as functions.

include "dropforge/IR/Base.td"
include "mlir/IR/SymbolInterfaces.td"

def DF_ScanOp : DF_Op<"scan", [RecursiveMemoryEffects, RecursivelySpeculatable, SingleBlock]> {
  let summary = "Run a body once for each step of a sequence";
  let description = [{
    The first `carried` inputs start values that pass from step to step, and the
    body yields their next values first. It takes one index of the first axis of
    each other input, and may read any value from outside. Each result stacks one
    yielded value along a new first axis.
    With `reverse` the steps run from the last index to the first.
    With `in_place` the carried values are not stacked: each step overwrites them, and their
    results are the last ones. At least one other value is then yielded.

        %sums = df.scan(%zero, %xs) carried 1
            : (tensor<4xf32>, tensor<9x4xf32>) -> tensor<9x4xf32> {
        ^bb0(%sum: tensor<4xf32>, %x: tensor<4xf32>):
          %next = df.binary add %sum, %x : tensor<4xf32>
          df.yield %next : tensor<4xf32>
        }
  }];
  let arguments = (ins Variadic<DF_Tensor>:$inputs, ConfinedAttr<I64Attr, [IntNonNegative]>:$carried,
                       UnitAttr:$reverse, UnitAttr:$in_place);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    `(` $inputs `)` `carried` $carried (`in_place` $in_place^)? (`reverse` $reverse^)? attr-dict
    `:` functional-type($inputs, $outputs) $bodyRegion
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::OperandRange getInitial() { return getInputs().take_front(getCarried()); }
    ::mlir::OperandRange getSequences() { return getInputs().drop_front(getCarried()); }
  }];
}

def DF_WhileOp : DF_Op<"while", [SingleBlock]> {
  let summary = "Run a body for as long as a condition holds";
  let description = [{
    The inputs start values that pass from step to step, and the first is the
    condition. The body yields their next values, and may read any value from
    outside. The results are their last values, and then a stack of each other value
    that the body yields. An ONNX If becomes two of these loops, one for each
    branch. The taken one runs once, and the other not at all.

    The loop binds the data-dependent symbols `sizes` in its body, and `finals` after
    it. The first symbol of each list counts the iterations so far. Each other one is
    the size of an axis of a carried value, which may change between iterations.

        %go_on, %y = df.while(%start, %x) sizes [size(i), size(n)] to [size(steps), size(m)]
            : (tensor<i1>, tensor<2xf32>) -> (tensor<i1>, tensor<?xf32, #df.dims<size(m)>>) {
        ^bb0(%unused: tensor<i1>, %a: tensor<?xf32, #df.dims<size(n)>>):
          ...
          df.yield %again, %doubled : tensor<i1>, tensor<?xf32, #df.dims<2*size(n)>>
        }
  }];
  let arguments = (ins Variadic<DF_Tensor>:$inputs, DF_DimsAttr:$sizes, DF_DimsAttr:$finals);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    `(` $inputs `)` `sizes` custom<DimList>($sizes) `to` custom<DimList>($finals) attr-dict
    `:` functional-type($inputs, $outputs) $bodyRegion
  }];
  let hasRegionVerifier = 1;
}

def DF_YieldOp : DF_Op<"yield", [Pure, Terminator, ParentOneOf<["FusedOp", "ScanOp", "WhileOp"]>]> {
  let summary = "The results of a `df.fused`, or of one iteration of a loop";
  let arguments = (ins Variadic<DF_Tensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def DF_OutlinedScanOp : DF_Op<"outlined_scan", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Call a function once for each step of a sequence";
  let description = [{
    What a `df.scan` becomes once its body is a function, with kernels and a memory
    plan of its own. The last `shared` inputs are what the body read from outside,
    and every step takes them whole.

        %sums = df.outlined_scan @step(%zero, %xs) carried 1 shared 0
            : (tensor<4xf32>, tensor<9x4xf32>) -> tensor<9x4xf32>
  }];
  let arguments = (ins FlatSymbolRefAttr:$step, Variadic<DF_Value>:$inputs,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$carried,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$shared, UnitAttr:$reverse,
                       UnitAttr:$in_place, OptionalAttr<DF_PlacesAttr>:$places);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let assemblyFormat = [{
    $step `(` $inputs `)` `carried` $carried (`in_place` $in_place^)? `shared` $shared
    (`reverse` $reverse^)? (`into` $places^)? attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def DF_OutlinedWhileOp : DF_Op<"outlined_while", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Call a function for as long as a condition holds";
  let description = [{
    What a `df.while` becomes once its body is a function. The last `shared` inputs
    are what the body read from outside, and every iteration takes them unchanged.

        %go_on, %y = df.outlined_while @step(%start, %x) shared 0 sizes [size(i)] to [size(steps)]
            : (tensor<i1>, tensor<4xf32>) -> (tensor<i1>, tensor<4xf32>)
  }];
  let arguments = (ins FlatSymbolRefAttr:$step, Variadic<DF_Value>:$inputs,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$shared, DF_DimsAttr:$sizes,
                       DF_DimsAttr:$finals, OptionalAttr<DF_PlacesAttr>:$places);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let assemblyFormat = [{
    $step `(` $inputs `)` `shared` $shared `sizes` custom<DimList>($sizes)
    `to` custom<DimList>($finals) (`into` $places^)? attr-dict `:` functional-type($inputs, $outputs)
  }];
}
