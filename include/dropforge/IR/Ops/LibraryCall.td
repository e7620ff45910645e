// The op that calls a GPU's library.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/LibraryCallEnums.td"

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
  let arguments = (ins DF_Routine:$routine, Variadic<DF_Tensor>:$inputs,
                       DictionaryAttr:$parameters, OptionalAttr<DF_PlacesAttr>:$places);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let assemblyFormat = [{
    $routine `(` $inputs `)` `with` $parameters (`into` $places^)? attr-dict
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
