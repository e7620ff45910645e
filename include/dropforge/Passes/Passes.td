// The graph passes, which rewrite a module of the `df` dialect into another.

include "dropforge/Passes/Base.td"

def Unfuse : DF_Pass<"unfuse"> {
  let summary = "Inline the bodies of fused groups";
  let description = [{
    Undoes `--df-annotate-fusion`, `--df-fuse` and `--df-plan-memory`, so that the
    pipeline accepts IR that has been through any of its passes.

    Ensures: no `df.fused`, `df.fusion` attribute or memory plan remains.
  }];
  let statistics = [Statistic<"numInlined", "inlined", "Fused groups inlined">];
}

def ExpandRecurrent : DF_Pass<"expand-recurrent"> {
  let summary = "Expand the recurrent layers that no library will run";
  let description = [{
    A layer becomes one `df.scan` over ordinary ops for each direction. On a GPU, a
    layer is left for `--df-stack-recurrent` unless cuDNN cannot take it: it is in a
    loop or a branch, is of `bf16`, has no features, or has over 65,535 steps.

    Requires: the backward pass does not exist yet, and each layer has at least one
    step.

    Ensures: for a CPU, no `df.recurrent` remains. For a GPU, cuDNN can take each that
    does, and a shape check limits its number of steps if that is symbolic.
  }];
  let statistics = [Statistic<"numExpanded", "expanded", "Recurrent layers expanded to scans">];
}

def EliminateDropout : DF_Pass<"eliminate-dropout", "::mlir::ModuleOp"> {
  let summary = "Remove inactive dropout";
  let description = [{
    A dropout is inactive if its ratio is 0, or if it has the mode `training` in an
    inference module. Its output becomes its input, and its mask becomes all true.

    Requires: the module has a `df.mode`.

    Ensures: no inactive dropout remains. The ops that computed only its ratio are
    gone, and so is the key argument of an entry point that no longer draws
    random numbers.
  }];
  let statistics = [
    Statistic<"numEliminated", "eliminated", "Inactive dropouts removed">,
    Statistic<"numKept", "kept", "Active dropouts kept">];
}

def FoldConstants : DF_Pass<"fold-constants"> {
  let summary = "Compute at compile time what depends on no input";
  let description = [{
    Ensures: elementwise ops, data movement and integer reductions whose operands are
    constants have become constants, with these exceptions:

    - Repeated elements stay a `df.broadcast` of the distinct ones.
    - An op whose result would be much larger than its operands is left to run time.
    - `df.pack` and `df.winograd_input` are left to `--df-prepack`.
    - Arithmetic that half precision would round waits until `--df-widen-halves` has
      moved it to `f32`.
    - A frozen weight of a module that trains is left to `--df-share-frozen-weights`.

    An element check that constants make fail is an error: an index out of range, an
    integer division by zero, or a `df.check`. In a branch or a loop, which may never
    run, it is left to run time.
  }];
  let options = [
    Option<"explain", "explain", "bool", "true", "Emit remarks on what is left to run time">];
  let statistics = [Statistic<"numFolded", "folded", "Ops computed at compile time">];
}

def FoldBatchNorm : DF_Pass<"fold-batch-norm"> {
  let summary = "Fold BatchNorm into the weights before it";
  let description = [{
    A `df.batch_norm` is a gain and a shift for each channel. If its statistics are
    constant, and it is the only reader of a convolution or a matmul with constant
    weights, the gain moves into a copy of those weights, and the shift becomes a bias.

    Requires: constants are folded.

    Ensures: no `df.batch_norm` remains. One that cannot be folded has become
    elementwise ops.
  }];
  let options = [Option<"intoWeights", "into-weights", "bool", "true",
                        "Fold into weights where possible; if false, always expand">];
  let statistics = [
    Statistic<"numFolded", "folded", "BatchNorms folded into weights">,
    Statistic<"numExpanded", "expanded", "BatchNorms expanded into elementwise ops">];
}

def RecognizeLayers : DF_Pass<"recognize-layers"> {
  let summary = "Recognise LayerNorm, RMSNorm, GELU and softmax in their decomposed forms";
  let description = [{
    Exporters write these layers as several ops for opsets that lack them. As one op,
    each has a kernel and a gradient of its own.

    Requires: the IR is canonical, with common subexpressions merged.

    Ensures: each such pattern is one op. A pattern with other constants, or over axes
    that are not the last, is unchanged. An intermediate value that has other readers
    is still computed for them.
  }];
  let statistics = [
    Statistic<"numGelus", "gelus", "GELUs recognised">,
    Statistic<"numLayerNorms", "layer-norms", "LayerNorms and RMSNorms recognised">,
    Statistic<"numSoftmaxes", "softmaxes", "Softmaxes recognised">];
}

def QuantizeModel : DF_Pass<"quantize-model"> {
  let summary = "Quantise a float model's large matmuls, convolutions and tables";
  let description = [{
    Weights are rounded now, and activations at run time, by their own range.

    | Op | Weights | Activations |
    |---|---|---|
    | A matmul, for 8 bits | `i8`, by column | 8 bits with a zero point, by row |
    | A matmul, for 4 bits | `i4`, in blocks of 32 | `i8`, in the same blocks |
    | A convolution | `i8`, by output channel | 8 bits, by image |
    | A gather from a table | `i8`, by row | |

    Ensures: each such op reads its operands through `df.dequantize`. The function's
    `df.quantized` sums that up, and its `df.left_in_float` says which ops were left, and why.
  }];
  let options = [Option<"bits", "bits", "int64_t", "8", "The width of a matmul's weights: 8 or 4">];
  let statistics = [
    Statistic<"numQuantized", "quantized", "Ops quantised">,
    Statistic<"numLeft", "left", "Ops left in float">];
}

def FuseQuantization : DF_Pass<"fuse-quantization"> {
  let summary = "Compute on codes, in place of dequantised floats";
  let description = [{
    1. Each `df.dequantize` sinks below the ops that only move or select elements, and
       cancels against a `df.quantize` with the same parameters.
    2. A matmul or a convolution whose weights are dequantised reads their codes. If its
       input is dequantised too, it multiplies integers.
    3. The division of a `df.quantize` after such an op folds into its scales.

    Requires: constants are folded, and the function is not to be differentiated.

    Ensures: weights and tables keep the size of their codes, unless a remark says why not.
  }];
  let statistics = [
    Statistic<"numCancelled", "cancelled", "Quantisations cancelled against a dequantisation">,
    Statistic<"numIntegerProducts", "integer-products", "Products that became one integer GEMM">,
    Statistic<"numNarrowWeights", "narrow-weights", "Other products that read their weights' codes">,
    Statistic<"numRequantized", "requantized", "Quantisations whose scale was folded">];
}

def ExpandQuantization : DF_Pass<"expand-quantization"> {
  let summary = "Expand the quantised arithmetic that has no kernel";
  let description = [{
    A `df.quantize` or a `df.dequantize` becomes elementwise ops. In `@forward`, a pair of
    them gets the straight-through estimator as its gradient. An
    integer matmul or convolution becomes float ones, over parts of K that are short enough
    never to round. That happens on a GPU, and where K is symbolic or over 65,536.

    Ensures: no `df.quantize` or `df.dequantize` remains, and the target has a kernel for
    each integer product that does.
  }];
  let options = [
    Option<"integerKernels", "integer-kernels", "bool", "true",
           "Leave the integer products that a CPU has kernels for">,
    Option<"ifTraining", "if-training", "bool", "false",
           "Expand only the conversions of activations, and only in a module that trains">];
  let statistics = [
    Statistic<"numConversions", "conversions", "Quantisations and dequantisations expanded">,
    Statistic<"numProducts", "products", "Integer products moved to floats">];
}

def MixPrecision : DF_Pass<"mix-precision"> {
  let summary = "Make matmuls and convolutions of float32 read half precision";
  let description = [{
    On a CPU the result stays `f32`, and so do the gradients of filters. On a GPU the result
    has half precision, and the ops after it follow PyTorch's autocast: one that reads only
    such values is stored in half precision too, and any `f32` operand promotes it. A bias, a
    residual and an activation take the product's type, so that a library call can fuse them.
    Attention reads and gives rounded values, through casts.

    Requires: the backward pass exists, if there is to be one, so that parameters and
    gradients stay `f32`.

    Ensures: both operands of each such op have half precision, unless it is `exact` or has a
    constant that would overflow.
  }];
  let options = [Option<"float16", "float16", "bool", "false", "Round to f16 and not to bf16">];
  let statistics = [Statistic<"numProducts", "products", "Products given half-precision operands">];
}

def RecognizeAttention : DF_Pass<"recognize-attention"> {
  let summary = "Recognise attention in a softmax between two matmuls";
  let description = [{
    Between the first matmul and the softmax it accepts scales, a soft cap, biases, masks and
    sinks. After the softmax it accepts a guard against NaN, the last mask again, and dropout.
    Reshapes, transposes and casts to and from half precision may lie anywhere.

    Requires: softmax has been recognised, and the IR is canonical.

    Ensures: each such pattern, whose scores and weights nothing else reads, is one
    `df.attention`. Constant factors of the queries and keys are part of its scale, and heads
    that the graph repeats for grouped queries are not repeated. If it has a mask or a bias, it
    has their `df.visible_keys`. A remark explains each other softmax that a matmul reads.
  }];
  let statistics = [
    Statistic<"numRecognized", "attentions", "Attentions recognised">,
    Statistic<"numMissed", "near-misses", "Softmaxes before a matmul that stay apart">];
}

def AppendInPlace : DF_Pass<"append-in-place"> {
  let summary = "Grow each state in place, if a run only adds rows to it";
  let description = [{
    It follows the state through transposes, and through the splitting and stacking of a cache
    that holds both keys and values.

    Requires: each state is stored with its growing axis first, as the importer leaves it.

    Ensures: if a state's next value is its past followed by rows whose number is known when
    the run starts, that value is a `df.append`. The later readers of the model's concatenation
    read a transpose of it. A remark names each other state that grows.
  }];
  let statistics = [Statistic<"numAppends", "appends", "States that grow in place">];
}

def NarrowWeights : DF_Pass<"narrow-weights"> {
  let summary = "Store weights in half precision, where that changes none of them";
  let description = [{
    Most language models are published in half precision, and widened when they are exported.
    A step of decoding takes as long as reading its weights, so it gains from the narrow ones.
    The kernels widen them again, and compute in `f32` as before.

    Requires: the target is a CPU, and operands are not packed yet.

    Ensures: if the weights of the matmuls that may have few rows take over 32 MiB, each
    such matrix of weights or of scales is `bf16` or `f16` if that type holds all its elements
    exactly. So is each table of a gather.
  }];
  let statistics = [Statistic<"numNarrowed", "narrowed", "Constants stored in half precision">];
}

def MergeProjections : DF_Pass<"merge-projections"> {
  let summary = "Merge matmuls that read one input";
  let description = [{
    With few rows, the projections to queries, keys and values are each too small to keep the
    threads busy. As one matmul they have one barrier, and their readers take slices of its result.

    Requires: the target is a CPU, and operands are not packed yet.

    Ensures: matmuls of one input by constant weights of one kind are one matmul, with any
    constant biases, if they may have few rows. One stays apart if it would lose an epilogue,
    or if a reader would need a copy of its slice.
  }];
  let statistics = [Statistic<"numMerged", "merged", "Matmuls merged into others">];
}

def PropagateLayout : DF_Pass<"propagate-layout"> {
  let summary = "Keep channels last from one layer to the next";
  let description = [{
    ONNX has channels first (NCHW) and the layers of `df` have them last (NHWC), so the
    importer puts a transpose before and after each convolution and pool. This pass
    sinks transposes through elementwise ops, slices, pads, gathers, concatenations and
    reductions, as long as no other operand then needs a transpose at run time. On a CPU
    it also sinks them through an InstanceNorm or a GroupNorm, which becomes reductions.

    Ensures: where only such ops lie between two layers, the transposes between them
    have cancelled.
  }];
  let statistics = [
    Statistic<"numSunk", "sunk", "Ops below which a transpose was sunk">,
    Statistic<"numLeft", "transposes-left", "Transposes left to run time">];
}

def StackRecurrent : DF_Pass<"stack-recurrent"> {
  let summary = "Hand stacks of recurrent layers to cuDNN";
  let description = [{
    An ONNX node is one layer. Layers with the same cell and size, each of which feeds
    only the next, become one `df.cudnn_rnn`. It takes in the dropouts between them, if
    they have one ratio and cuDNN can draw them.

    Requires: constants are folded, and the backward pass does not exist yet.

    Ensures: no `df.recurrent` is left.
  }];
  let options = [
    Option<"cudnnDropout", "cudnn-dropout", "bool", "true", "Let cuDNN draw dropout's masks">,
    Option<"tf32", "tf32", "bool", "false", "Let cuDNN round f32 operands to TF32">];
  let statistics = [
    Statistic<"numStacks", "stacks", "Calls made">,
    Statistic<"numLayers", "layers", "Recurrent layers in those calls">,
    Statistic<"numDropouts", "dropouts", "Dropouts taken into those calls">];
}

def CallAttention : DF_Pass<"call-attention"> {
  let summary = "Hand attention to cuDNN's fused kernels";
  let description = [{
    It takes a `df.attention`, together with its gradient, if the queries, keys and values are
    widened from half precision, and every GPU from the target's on has an engine for it. A causal
    mask becomes cuDNN's own, and any other mask or bias one tensor that is not expanded along its
    broadcast axes. The call reads through transposes and slices.

    A dropout gets its seed from a `df.random` with the dropout's site, so its mask depends on the
    key alone, but is not the CPU's.

    Requires: the backward pass exists, `--df-mix-precision` has run if it runs at all, and no
    attention is split.

    Ensures: a remark explains each attention that is left to a generated kernel.
  }];
  let options = [
    Option<"cudnnDropout", "cudnn-dropout", "bool", "true", "Let cuDNN draw dropout's masks">];
  let statistics = [
    Statistic<"numCalled", "attentions", "Attentions handed to cuDNN">,
    Statistic<"numCausal", "causal", "Of those, the ones with cuDNN's causal mask">,
    Statistic<"numLeft", "left", "Attentions left to a generated kernel">];
}

def CallLibraries : DF_Pass<"call-libraries"> {
  let summary = "Hand layers to cuDNN and cuBLASLt";
  let description = [{
    A matmul reads through the transposes, slices and broadcasts of its operands where strides
    can express them. It takes in a bias, a residual, and then a tanh GELU in half precision or
    TF32. A pointwise convolution is a matmul, unless cuDNN can fuse its ReLU.

    A convolution that may use tensor cores keeps its channels last, and its input channels are
    padded to a multiple of 16 bytes. It takes in a bias and a residual, and a ReLU if its sums are
    short enough that memory bounds it. Any other has its channels first, unless it is depthwise. If
    the target's GPU is older than sm_80, convolutions of `bf16` are computed in `f32`.

    A dropout goes to cuDNN if its ratio is a constant that `f32` holds, it has no
    `axes` and no `cudnn_off`, and its type is not `bf16`. All calls of a function
    draw from one generator, so each gets a digest of all their nodes' seeds.

    Requires: constants are folded, the backward pass exists, and no pass for a CPU
    has packed an operand or split a sum.

    Ensures: each matmul, convolution and gradient of one is a library call. A matmul of
    integers becomes a multiplication and a reduction. A convolution that cuDNN lacks
    is an error.
  }];
  let options = [
    Option<"cudnnDropout", "cudnn-dropout", "bool", "true", "Let cuDNN draw dropout's masks">,
    Option<"tf32", "tf32", "bool", "false", "Let the libraries round f32 operands to TF32">];
  let statistics = [
    Statistic<"numMatMuls", "matmuls", "Calls of cuBLASLt, pointwise convolutions included">,
    Statistic<"numBiases", "biases", "Biases taken into a call">,
    Statistic<"numResiduals", "residuals", "Residuals taken into a call">,
    Statistic<"numActivations", "activations", "Activations taken into a call">,
    Statistic<"numExpandedMatMuls", "integer-matmuls", "Matmuls left to a generated kernel">,
    Statistic<"numConvolutions", "convolutions", "Convolutions and gradients handed to cuDNN">,
    Statistic<"numDropouts", "dropouts", "Dropout sites handed to cuDNN">,
    Statistic<"numGeneratedDropouts", "unsuitable-dropouts", "Dropout sites that cuDNN cannot draw">];
}

def WidenHalves : DF_Pass<"widen-halves"> {
  let summary = "Keep intermediate values of half precision in float32";
  let description = [{
    A norm or a softmax that is exported as separate ops would overflow `f16` in its
    squares, exponentials or sums. The new casts cost no memory traffic, since fusion
    puts them in the kernels around them.

    Requires: `--df-call-libraries` has run, if it runs at all, since it matches ops on
    half precision.

    Ensures: elementwise ops, reductions, softmaxes, norms, matmuls and convolutions of `f16`
    and `bf16` compute in `f32`, and read each other's results unrounded. Weights keep their
    type. No cast is `elidable`. A value is rounded only by the model's own casts, and for any
    other reader: a comparison, a library call, a dropout, a loop's state, an output, or a
    matmul or convolution on a CPU that multiplies `bf16` itself. On a GPU, a sum or an
    activation is also rounded if a pool or several ops read it.
  }];
  let statistics = [Statistic<"numWidened", "widened", "Arithmetic ops moved to float32">];
}

def Decompose : DF_Pass<"decompose"> {
  let summary = "Rewrite the ops that have no kernel in terms of ops that have one";
  let description = [{
    | Op | Becomes |
    |---|---|
    | `df.batch_norm_training` | Two reductions and elementwise ops |
    | `df.conv_transpose` | Convolutions that compute each phase of its stride, so that no inserted zero is multiplied |
    | `df.detach` | Its input |

    Requires: the backward pass exists, if there is to be one, since these ops have
    gradient rules of their own.

    Ensures: none of these ops remains.
  }];
  let statistics = [
    Statistic<"numBatchNorms", "batch-norms", "Training BatchNorms decomposed">,
    Statistic<"numConvTransposes", "conv-transposes", "Transposed convolutions decomposed">,
    Statistic<"numDetaches", "detaches", "Detach ops removed">];
}

def SeparatePools : DF_Pass<"separate-pools"> {
  let summary = "Pool a large window along its columns, and then along its rows";
  let description = [{
    A maximum or a mean over a rectangle is separable, so a window of 13 by 13 takes 26 taps.

    Ensures: no pool remains whose two halves would be faster.
  }];
  let statistics = [Statistic<"numPools", "pools", "Pools that were split">];
}

def KeepPlanes : DF_Pass<"keep-planes"> {
  let summary = "Leave an image channels first, where transposing it would cost more than its layer";
  let description = [{
    A pool does little with each element. If its input is channels first, as a model's own input is,
    each channel becomes an image of one channel, whose kernel has its vectors along the rows.
    A convolution that writes far more than it reads, and whose result is wanted channels first,
    becomes the product of its filter and its im2col matrix. A softmax over a few channels becomes
    arithmetic on whole planes.

    Requires: `--df-propagate-layout` has run, and the target is a CPU.

    Ensures: no transpose feeds only pools, unless the rows are short or the stride is long.
  }];
  let statistics = [
    Statistic<"numPools", "pools", "Pools that run on planes">,
    Statistic<"numConvs", "convolutions", "Convolutions that write planes">,
    Statistic<"numSoftmaxes", "softmaxes", "Softmaxes that run on planes">];
}

def SpreadTaps : DF_Pass<"spread-taps"> {
  let summary = "Give a convolution with few output channels a column for each tap";
  let description = [{
    The last layer of a vocoder or of an image generator has one to three output channels, which
    fill little of a vector. It becomes one matmul for all taps, and a sum of shifted planes.

    Ensures: no float convolution of stride 1 remains for which that takes much less work.
  }];
  let statistics = [Statistic<"numConvs", "convolutions", "Convolutions made matmuls">];
}

def SimplifyGathers : DF_Pass<"simplify-gathers"> {
  let summary = "Replace a gather of regular, constant indices with broadcasts and slices";
  let description = [{
    Requires: `--df-propagate-layout` has run, since a transpose cannot sink through the reshapes
    that this makes.

    Ensures: no gather repeats each position of an axis, or takes up to three runs of positions from the
    last axis.
  }];
  let statistics = [Statistic<"numGathers", "gathers", "Gathers made movements">];
}

def ReduceVectorProducts : DF_Pass<"reduce-vector-products"> {
  let summary = "Compute a product of a vector and a matrix as a reduction";
  let description = [{
    A GEMM packs its right operand, which for one row takes longer than the product. For one
    column it would use one lane of each vector.

    Ensures: a `df.matmul` of floats with one column is a `df.reduce`. So is one with one
    row, unless its right operand can be packed once, as a constant or outside a loop.
  }];
  let statistics = [Statistic<"numProducts", "products", "Matmuls made reductions">];
}

def Winograd : DF_Pass<"winograd"> {
  let summary = "Convolve with fewer multiplications, by Winograd's algorithm";
  let description = [{
    The algorithm cuts the image into overlapping tiles, transforms the tiles and the
    filter, multiplies them point by point, and transforms the result back. With 4×4
    output tiles, a 3×3 filter takes a quarter of the direct method's multiplications.
    It applies to a 2-D `df.conv` or `df.filter_gradient` of `f32` or `f64`, with a square
    filter of 2×2 to 5×5, stride 1 and dilation 1. A convolution that is `exact`, as
    those of a quantised model are, stays direct.

    Requires: `--df-pack-operands` has not run.

    Ensures: each such op for which the cost model predicts a clear gain is a pointwise
    op of the same kind, with a group for each point of a tile, between a
    `df.winograd_input` and a `df.winograd_output`. With many tiles and a filter that fits the
    cache, the three are one `df.winograd_conv`. The last op also gets the untransformed
    operands, from which its kernel computes the outputs that a NaN, an infinity or a
    huge value elsewhere in the tile would spoil.
  }];
  let statistics = [
    Statistic<"numWinograd", "winograd", "Convolutions and filter gradients rewritten">,
    Statistic<"numDirect", "direct", "Convolutions and filter gradients left direct">];
}

def SplitSums : DF_Pass<"split-sums"> {
  let summary = "Split long reductions into two stages, so that the first runs in parallel";
  let description = [{
    A kernel's tasks divide its result among them, so a long reduction with a small result
    would keep few cores busy. The split follows from shapes alone, so results do not
    depend on the number of threads.

    Ensures: a large `df.reduce` over its outermost axis first reduces blocks, and then
    their partial results. A `df.filter_gradient` with a small result computes partial
    sums over shares of the pixels, which a `df.reduce` adds up.
  }];
  let statistics = [
    Statistic<"numReductions", "reductions", "Reductions split">,
    Statistic<"numFilterGradients", "filter-gradients", "Filter gradients split">];
}

def SplitIntoStages : DF_Pass<"split-into-stages"> {
  let summary = "On a GPU, split long reductions, scans and sorts, so that they fill it";
  let description = [{
    The blocks of a kernel cannot wait for each other, so one block does all the work for a
    result, or for a row. With few of those, most of a GPU would be idle. The split follows
    from shapes alone, so every GPU adds in the same order.

    | Op | Becomes |
    |---|---|
    | `df.reduce` | A `df.partial_reduce`, and a reduction of the parts |
    | A softmax, a normalisation or a gradient of one | Reductions and elementwise ops |
    | `df.cumulate` | A scan of each chunk, plus a scan of the chunks' sums |
    | `df.sort` | `df.top_indices` of each chunk and of their best, then sorted runs and a `df.merge_runs` |
    | A `df.pool` whose large windows tile the image | A reduction |
    | A `df.scatter` that adds many rows into very few | A masked sum |

    Requires: `--df-widen-halves` has run, so that the partial sums are `f32`.

    Ensures: none of these ops is left with rows that are both long and few.
  }];
  let statistics = [
    Statistic<"numReductions", "reductions", "Reductions split">,
    Statistic<"numRows", "rows", "Softmaxes and normalisations expanded">,
    Statistic<"numPools", "pools", "Pools turned into reductions">,
    Statistic<"numScans", "scans", "Prefix sums split">,
    Statistic<"numSorts", "sorts", "Sorts split">,
    Statistic<"numScatters", "scatters", "Scatters turned into sums">];
}

def SplitAttention : DF_Pass<"split-attention"> {
  let summary = "Divide a long past among tasks, if there may be few queries";
  let description = [{
    The tasks of an attention divide its queries and heads, of which one step of decoding has
    too few. The number of parts follows from shapes alone, so results do not depend on the
    number of threads. It is 1 for a prompt.

    Ensures: each `df.attention` that may have far fewer queries than keys, and whose statistics
    nothing reads, is in the split form, with a `df.merge_attention` after it.
  }];
  let statistics = [Statistic<"numSplit", "split", "Attentions split">];
}

def MergeExtremes : DF_Pass<"merge-extremes"> {
  let summary = "Find the minimum and the maximum of the same rows in one pass";
  let description = [{
    Requires: `--df-split-sums` has run, so that a reduction of a whole tensor has rows.

    Ensures: each pair of a minimum and a maximum over the same last axes of an `f32` tensor
    reads one `df.extremes`.
  }];
  let statistics = [Statistic<"numMerged", "merged", "Pairs of reductions merged">];
}

def PackOperands : DF_Pass<"pack-operands"> {
  let summary = "Pack the right operand of each GEMM into micro-panels";
  let description = [{
    The GEMM's microkernel reads its right operand as micro-panels of NR columns, each
    contiguous in memory. This pass makes that layout explicit, as a `df.pack`, and
    chooses NR for the target and the number of columns.

    For narrow operands it also chooses the microkernel, from the target's dot products, and
    gives the left operand the type that it takes. It chooses `u8i8x2` only for weights with
    which that cannot overflow, once a few outliers are taken out.

    Requires: the backward pass exists, if there is to be one.

    Ensures: the right operand of each `df.matmul` is a `df.pack`, as is the filter of each
    `df.conv` that is not depthwise and has no narrow groups. A pointwise convolution is
    a `df.matmul`. The input of a convolution over very few channels is padded along
    its last spatial axis beforehand, so that each row of a window is contiguous.
  }];
  let statistics = [
    Statistic<"numMatMuls", "matmuls", "Matmuls given a packed operand">,
    Statistic<"numConvs", "convolutions", "Convolutions given a packed filter">];
}

def Prepack : DF_Pass<"prepack"> {
  let summary = "Pack constant weights at compile time";
  let description = [{
    This is constant folding that includes `df.pack`, and the `df.winograd_input` of a filter.

    Requires: `--df-pack-operands` has run.

    Ensures: no `df.pack` of a constant remains, unless it would write out a huge broadcast.
    Any other operand, such as a trained weight, is
    packed in each run, since an update would miss a prepacked copy. A gather of rows reads
    the packed copy of its table if a matmul has one, so a tied embedding is stored once.
  }];
  let statistics = [
    Statistic<"numPrepacked", "prepacked", "Operands packed at compile time">,
    Statistic<"numTied", "tied-tables", "Gathers that read a matmul's packed weights">,
    Statistic<"numLeft", "packed-in-each-run", "Operands left to be packed in each run">];
}

def OutlineLoops : DF_Pass<"outline-loops", "::mlir::ModuleOp"> {
  let summary = "Outline each loop's body into a function";
  let description = [{
    The body then gets kernels and a memory plan like any other function, and the host
    code calls it once for each iteration.

    Ensures: each `df.scan` is a `df.outlined_scan`, and each `df.while` a
    `df.outlined_while`. The loop-invariant ops of a scan, such as the packing of a weight,
    are hoisted out of it, unless its number of iterations is data-dependent.
  }];
  let statistics = [
    Statistic<"numOutlined", "outlined", "Loops outlined">,
    Statistic<"numHoisted", "hoisted", "Loop-invariant ops hoisted">];
}

def DuplicateCentering : DF_Pass<"duplicate-centering"> {
  let summary = "Recompute a centred tensor for each reader, instead of storing it";
  let description = [{
    A normalisation reads `x - mean` twice: for the variance, and for the result. With a
    copy of the subtraction for each reader, fusion puts each copy in its reader's kernel,
    and the difference never goes to memory.

    Requires: no CSE follows, since it would merge the copies.

    Ensures: `x - broadcast(y)` has one reader, if a reduction keeps `x` in memory anyway.
    A cast from half precision to `f32` also has one reader, unless its input is a matmul
    or a convolution. So does a one-hot mask.
  }];
  let statistics = [Statistic<"numCopies", "copies", "Copies of ops made">];
}

def DuplicateMoves : DF_Pass<"duplicate-moves"> {
  let summary = "Let each reader of a slice or a transpose read its source in place";
  let description = [{
    A rotary embedding reads each head twice, at different indices, so fusion would first copy
    the heads out of the projection's result. With its own copy of the slices and transposes,
    each reader reads that result instead.

    Requires: no CSE follows, since it would merge the copies.

    Ensures: a slice or a transpose that keeps rows contiguous has one reader, if one of its
    readers moves the elements again and all of them can fuse it.
  }];
  let statistics = [Statistic<"numCopies", "copies", "Copies of ops made">];
}

def AnnotateFusion : DF_Pass<"annotate-fusion"> {
  let summary = "Record each op's fusion pattern as an attribute";
  let description = [{
    `--df-fuse` reads only this attribute, so without this pass each op gets a kernel of
    its own.

    Requires: no rewrite runs between this pass and `--df-fuse`, since new ops would lack
    the attribute.

    Ensures: each op that implements `FusibleOpInterface` has a `df.fusion`. A dropout is
    `opaque`, or `elementwise` with `fuse-dropout`. Its mask is a pure function of the
    element's index, and so is the same either way. The views, masks and dropout that an
    attention computes for itself are `broadcast`, like all that is copied into each reader.
  }];
  let options = [
    Option<"fuseDropout", "fuse-dropout", "bool", "false", "Let dropout share a kernel">];
  let statistics = [
    Statistic<"numFusible", "fusible", "Ops that may share a kernel">,
    Statistic<"numOpaque", "opaque", "Ops that need a kernel of their own">];
}

def Fuse : DF_Pass<"fuse"> {
  let summary = "Group ops into kernels";
  let description = [{
    An op joins the group that holds all of its readers, if its fusion pattern allows:

    | Pattern | Joins |
    |---|---|
    | `elementwise`, `injective` | Any group, unless the kernel would then compute an element twice. |
    | `broadcast` | Every group that reads it, as a copy. |
    | `reduction` | A group that has no leading op yet, if only elementwise ops follow it there. It becomes the leading op, and its first operand's producers can join as a prologue. |
    | `anchor` | As a reduction does, but it takes no prologue, except for the transpose of a matmul's left operand. |
    | `opaque`, or no `df.fusion` | No group, and no op joins it. |

    An op whose readers are in several groups joins the first of those to run, as one
    more result, if that group reads it element by element and has no leading op.

    Requires: `--df-outline-loops` has run.

    Ensures: each op that computes something is in a `df.fused`, or is a library call or a
    loop. Only constants, reads, views, shape checks and bindings remain outside. Each
    result of the function is a buffer of its own, which one of these writes.
  }];
  let statistics = [
    Statistic<"numKernels", "kernels", "Fused groups made, one for each kernel">,
    Statistic<"numFused", "fused", "Ops that joined the group of a reader">,
    Statistic<"numCopies", "output-copies", "Kernels that only copy an output">];
}

def PlanMemory : DF_Pass<"plan-memory"> {
  let summary = "Assign each kernel's result a place in memory";
  let description = [{
    Buffers whose lifetimes are disjoint share memory. A kernel writes its result in place
    over an input that it reads element by element, if no later kernel reads that input.

    | Size of the buffer | Place |
    |---|---|
    | Static | An offset in slot 0 of the arena |
    | Symbolic | A further slot, whose size is computed when a run starts |
    | Data-dependent | A block, which the runtime grows on demand |

    A result of the function is written straight to its output.

    Requires: `--df-fuse` has run.

    Ensures: each `df.fused`, library call and loop has `places`, and the function has
    `df.slots`.
  }];
  let options = [Option<"reuse", "reuse", "bool", "true", "Let buffers share memory">];
  let statistics = [
    Statistic<"numBuffers", "buffers", "Intermediate buffers placed">,
    Statistic<"numInPlace", "in-place", "Buffers that overwrite an input in place">,
    Statistic<"numStaticBytes", "static-bytes", "Bytes in slot 0, added over all functions">,
    Statistic<"numSlots", "symbolic-slots", "Slots of symbolic size">,
    Statistic<"numBlocks", "blocks", "Blocks of data-dependent size">];
}

def VerifyPlan : DF_Pass<"verify-plan"> {
  let summary = "Prove that the memory plan overwrites no live buffer";
  let description = [{
    It changes nothing. The proof holds for all values of the symbolic sizes.

    Requires: `--df-plan-memory` has run.

    Ensures: each buffer fits its slot. It shares no byte with another live buffer, except
    with an input that its kernel may overwrite in place. A variable's state is written
    only after its last read. Each `df.append` extends its own state, with rows that a kernel
    writes right after the old ones.
  }];
  let statistics = [Statistic<"numVerified", "verified", "Buffers verified">];
}
