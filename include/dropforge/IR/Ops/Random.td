// Ops that draw random numbers. Each is a pure function of the generator's key, so passes need no
// special care: two ops are equal only if they have one site, and no pass can see the key's value.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/RandomEnums.td"

class DF_DrawingOp<string mnemonic, list<Trait> traits = []>
    : DF_TensorOp<mnemonic, "Opaque", traits # [DeclareOpInterfaceMethods<DF_ResourceOpInterface>]> {
  dag drawArguments = (ins DF_KeyType:$key, I32Attr:$site, OptionalAttr<DF_DimsAttr>:$iterations,
                           DefaultValuedAttr<I64Attr, "0">:$seed);
}

def DF_DropoutOp : DF_DrawingOp<"dropout",
    [AllTypesMatch<["input", "output"]>, DF_IsMaskOf<"mask", "input">]> {
  let summary = "Zero a random subset of elements and rescale the others";
  let description = [{
    Each element is dropped with probability `ratio`; the others are divided by
    `1 - ratio`, and `mask` is true for them. A ratio outside [0, 1) fails the
    run. It is an `f32` scalar, unless a second type follows.

    The draw depends on `key`, `site`, `iterations`, `seed` and the element's index alone.
    Each source node has its own `site`, `iterations` has the counter of each loop around it,
    and `seed` is the one in the ONNX file.
    Elements whose indices differ only along `axes` share one draw.

    Mode `training`, the default, is active only in a training module, and
    `always` in any. `cudnn_off` asks a GPU for the generator that a CPU always
    uses.

        %y, %mask = df.dropout %x, %ratio, %key site 3 : tensor<8x64xf32>
        %y, %mask = df.dropout %x, %ratio, %key site 4 mode always axes [1] : tensor<8x64xf32>
  }];
  let arguments = !con(
    (ins DF_FloatTensor:$input, 0DTensorOf<[F32, F64]>:$ratio), drawArguments,
    (ins DefaultValuedAttr<DF_DropoutMode, "DropoutMode::Training">:$mode,
         DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$axes, UnitAttr:$cudnn_off));
  let results = (outs DF_FloatTensor:$output, DF_BoolTensor:$mask);
  let assemblyFormat = [{
    $input `,` $ratio `,` $key `site` $site
    (`iterations` custom<DimList>($iterations)^)?
    oilist(`seed` $seed | `mode` $mode | `axes` $axes | `cudnn_off` $cudnn_off)
    attr-dict `:` type($input) `` custom<RatioType>(type($ratio))
  }];
  let hasVerifier = 1;
  let hasCanonicalizeMethod = 1;
  let extraClassDeclaration = [{
    /// Whether it may drop something in a module of this mode.
    bool isActive(Mode moduleMode);
    /// Replaces the op with its input, and a mask that is all true.
    void eliminate(::mlir::RewriterBase &rewriter);
  }];
}

def DF_RandomOp : DF_DrawingOp<"random"> {
  let summary = "Uniform random numbers in [0, 1)";
  let description = [{
    Drawn as `df.dropout` draws, and active in every mode. The importer builds
    other distributions from it.

        %u = df.random %key site 5 : tensor<8x64xf32>
  }];
  let arguments = drawArguments;
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    $key `site` $site (`iterations` custom<DimList>($iterations)^)? oilist(`seed` $seed) attr-dict
    `:` type($result)
  }];
}
