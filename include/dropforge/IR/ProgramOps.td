// Ops that shape a graph into a program: kernels, calls and launches.

#ifndef DROPFORGE_IR_PROGRAMOPS_TD
#define DROPFORGE_IR_PROGRAMOPS_TD

include "dropforge/IR/PrimitiveOps.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"

def DF_PlacesAttr : TypedArrayAttrBase<DF_PlaceAttr, "a place for each result">;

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

def DF_YieldOp : DF_Op<"yield", [Pure, Terminator, ParentOneOf<["FusedOp", "ScanOp", "WhileOp"]>]> {
  let summary = "The results of a `df.fused`, or of one step of a loop";
  let arguments = (ins Variadic<DF_Tensor>:$values);
  let assemblyFormat = "$values attr-dict `:` type($values)";
}

def DF_OutlinedScanOp : DF_Op<"outlined_scan", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Call a function once for each step of a sequence";
  let description = [{
    What a `df.scan` becomes once its body is a function, with kernels and a memory
    plan of its own. Every step takes the last `shared` inputs whole.

        %sums = df.outlined_scan @step(%zero, %xs) carried 1 shared 0
            : (tensor<4xf32>, tensor<9x4xf32>) -> tensor<9x4xf32>
  }];
  let arguments = (ins FlatSymbolRefAttr:$step, Variadic<DF_Value>:$inputs,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$carried,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$shared, UnitAttr:$reverse,
                       OptionalAttr<DF_PlacesAttr>:$places);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let assemblyFormat = [{
    $step `(` $inputs `)` `carried` $carried `shared` $shared (`reverse` $reverse^)?
    (`into` $places^)? attr-dict `:` functional-type($inputs, $outputs)
  }];
}

def DF_OutlinedWhileOp : DF_Op<"outlined_while", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Call a function for as long as a condition holds";
  let description = [{
    What a `df.while` becomes once its body is a function. Every step takes the last
    `shared` inputs unchanged.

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

def DF_Routine : DF_Enum<"Routine", "what a GPU's libraries compute",
    [["Conv", "cudnn_conv"], ["ConvTranspose", "cudnn_conv_transpose"],
     ["FilterGradient", "cudnn_filter_gradient"], ["Softmax", "cudnn_softmax"],
     ["SoftmaxGradient", "cudnn_softmax_gradient"], ["Dropout", "cudnn_dropout"],
     ["DropoutGradient", "cudnn_dropout_gradient"], ["Rnn", "cudnn_rnn"],
     ["RnnGradient", "cudnn_rnn_gradient"], ["MatMul", "cublaslt_matmul"]]>;
def DF_RoutineAttr : DF_KeywordAttr<DF_Routine, "routine">;

def DF_LibraryCallOp : DF_Op<"library_call", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
                               DeclareOpInterfaceMethods<DF_ResourceOpInterface>]> {
  let summary = "Call cuDNN or cuBLASLt";
  let description = [{
    The runtime gets the buffers, and the `parameters`: each is a float, or a list
    of sizes. A call that draws masks advances the session's states, so it keeps its
    order. The second result of `cudnn_dropout` is the reserve space, which
    `cudnn_dropout_gradient` reads. Only cuDNN knows the size of a `cudnn_rnn`'s, so
    the runtime keeps one for each `site`.

        %y = df.library_call cudnn_softmax(%x) with {rows = #df.dims<8, 64>, log = #df.dims<0>,
            type = #df.dims<1>} : (tensor<8x64xf32>) -> tensor<8x64xf32>
  }];
  let arguments = (ins DF_RoutineAttr:$routine, Variadic<DF_Tensor>:$inputs,
                       DictionaryAttr:$parameters, OptionalAttr<DF_PlacesAttr>:$places);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let assemblyFormat = [{
    `` $routine `(` $inputs `)` `with` $parameters (`into` $places^)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    /// The values of a parameter as the runtime gets them, which for a float are its bits.
    static Shape encode(::mlir::Attribute parameter);
    bool has(::llvm::StringRef parameter) { return getParameters().contains(parameter); }
    bool isDropout() {
      return getRoutine() == Routine::Dropout || getRoutine() == Routine::DropoutGradient;
    }
  }];
}

def DF_LaunchOp : DF_Op<"launch", [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Run a kernel";
  let description = [{
    What a `df.fused` becomes once its body is a function, which other launches
    may share. `nodes` names the ONNX nodes that it computes, and `checks` has a
    message for each way in which the kernel can fail. `float_checks` has the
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

#endif
