// The passes from graph to graph.

include "dropforge/Passes/Base.td"

def Unfuse : DF_Pass<"unfuse"> {
  let summary = "Dissolve fused groups";
  let description = [{
    Lets the pipeline start from IR that has been through any of its passes.

    Ensures: no `df.fused`, `df.fusion` or memory plan remains.
  }];
}

def EliminateDropout : DF_Pass<"eliminate-dropout", "::mlir::ModuleOp"> {
  let summary = "Remove inactive dropout";
  let description = [{
    Requires: the module has a `df.mode`.

    Ensures: in an inference module only dropouts of mode `always` remain, and in
    no module one whose ratio is 0. The output of each other one becomes its
    input, and its mask becomes all true. What only it used is gone: its ratio,
    and the key argument.
  }];
}

def FoldConstants : DF_Pass<"fold-constants"> {
  let summary = "Compute at compile time what depends on no input";
  let description = [{
    Ensures: primitive ops on constants are constants. Repeated elements stay a
    `df.broadcast`, and an op whose result would be much larger than its operands
    is left to run time. `df.pack` is left to `--df-prepack`, and arithmetic that half
    precision would round waits for `--df-widen-halves`. A constant index out
    of range, divisor of zero or failed `df.check` is an error, unless it is in a
    branch or a loop.
  }];
}

def FoldBatchNorm : DF_Pass<"fold-batch-norm"> {
  let summary = "Fold BatchNorm into the weights before it";
  let description = [{
    Requires: constants are folded.

    Ensures: no `df.batch_norm` remains. One with constant statistics, which is the
    only reader of a convolution or matrix product with constant weights, scales a
    copy of those weights. Any other becomes elementwise ops.
  }];
  let options = [Option<"intoWeights", "into-weights", "bool", "true", "Scale weights at all">];
}

def RecognizeLayers : DF_Pass<"recognize-layers"> {
  let summary = "Find LayerNorm, GELU and softmax in the pieces that exporters write";
  let description = [{
    Requires: the IR is canonical, with common subexpressions merged.

    Ensures: each such group is one op. Groups with other constants or axes are
    unchanged, and so are intermediate values that have other readers.
  }];
}

def PropagateLayout : DF_Pass<"propagate-layout"> {
  let summary = "Keep channels last from one layer to the next";
  let description = [{
    Moves transposes down through elementwise ops, slices, pads, gathers,
    concatenations and reductions, where that needs no new copy of another operand.

    Ensures: the transposes around consecutive convolutions and pools have met
    and cancelled.
  }];
}

def StackRecurrent : DF_Pass<"stack-recurrent"> {
  let summary = "Hand stacks of recurrent layers to cuDNN";
  let description = [{
    An ONNX node is one layer. Layers of one cell and size, each of which feeds only
    the next, become one call. It takes in the dropouts between them, if they have one
    ratio and cuDNN can draw them.

    Requires: constants are folded, and the backward pass does not exist yet.

    Ensures: no `df.recurrent` is left.
  }];
  let options = [
    Option<"cudnnDropout", "cudnn-dropout", "bool", "true", "Let cuDNN draw dropout's masks">,
    Option<"tf32", "tf32", "bool", "false", "Let products of f32 round their inputs to TF32">];
}

def CallLibraries : DF_Pass<"call-libraries"> {
  let summary = "Hand layers to cuDNN and cuBLASLt";
  let description = [{
    A matrix product takes in the transposes of its operands, a bias, and then a
    tanh GELU in half precision or TF32. A pointwise convolution is a matrix product.

    A dropout goes to cuDNN if its ratio is a constant that `f32` holds, it has no
    `axes` and no `cudnn_off`, and its type is not `bf16`. All calls of a function
    draw from one generator, so each gets a digest of all their nodes' seeds.

    Requires: constants are folded, and the backward pass exists.

    Ensures: each product, convolution and gradient of one is a `df.library_call`, as is each
    softmax that is not of `bf16`. A product of integers becomes a sum of elementwise
    products. A convolution that cuDNN lacks is an error.
  }];
  let options = [
    Option<"cudnnDropout", "cudnn-dropout", "bool", "true", "Let cuDNN draw dropout's masks">,
    Option<"tf32", "tf32", "bool", "false", "Let products of f32 round their inputs to TF32">];
}

def WidenHalves : DF_Pass<"widen-halves"> {
  let summary = "Keep float32 between ops on half precision";
  let description = [{
    A norm or a softmax that is exported as separate ops would overflow `f16` in its
    squares, exponentials or sums. Fusion puts the new casts in the kernels around them.

    Requires: the library calls are chosen, since they match ops on half precision.

    Ensures: elementwise ops, reductions, softmaxes and norms of `f16` and `bf16` compute
    in `f32`, and read each other's results unrounded. No cast is `elidable`. A value is
    rounded only by the model's own casts, and for any other reader: a product, a
    comparison, a call, a dropout, a loop's state or an output.
  }];
}

def Decompose : DF_Pass<"decompose"> {
  let summary = "Spell out the layers that have no kernel of their own on a CPU";
  let description = [{
    Ensures: no `df.detach` or `df.batch_norm_training` remains, and no
    `df.conv_transpose`. That becomes one convolution for each phase of its stride,
    so it never multiplies by inserted zeros.
  }];
}

def Winograd : DF_Pass<"winograd"> {
  let summary = "Convolve with fewer multiplications";
  let description = [{
    Ensures: where the target's model says that it pays, a square `df.conv` or
    `df.filter_gradient` of stride 1 is a pointwise one with a group for each point
    of a tile, between `df.winograd_input` and `df.winograd_output`. A 3×3 filter then takes
    a quarter of the multiplications. With many tiles and a filter that fits the
    cache, the three are one `df.winograd_conv`. An `exact` convolution
    stays direct.

    The last op also gets the untransformed operands. Its kernel computes from them the
    outputs that a NaN, an infinity or a huge value elsewhere in the tile would spoil.
  }];
}

def SplitSums : DF_Pass<"split-sums"> {
  let summary = "Take long sums in two stages, so that the first runs in parallel";
  let description = [{
    The split follows from shapes alone, so results do not depend on the number
    of threads.

    Ensures: a large `df.reduce` over its outermost axis reduces inner blocks
    first, and a `df.filter_gradient` with a small result has several shares.
  }];
}

def PackOperands : DF_Pass<"pack-operands"> {
  let summary = "Give each matrix product and convolution the operands that its tile reads";
  let description = [{
    Ensures: the right-hand side of each `df.matmul`, and the filter of each
    `df.conv` but those with very narrow groups, is a `df.pack` with the target's
    best panel width. A pointwise convolution is a `df.matmul`. A convolution over
    very few channels has its last axis padded beforehand, so that each row of its
    window is contiguous.
  }];
}

def Prepack : DF_Pass<"prepack"> {
  let summary = "Pack constant weights at compile time";
  let description = [{
    Ensures: no `df.pack` of a constant remains, and frozen weights are constants.
    Any other operand, such as a trained weight, is packed in each run: the update
    would miss a copy that was packed ahead of time.
  }];
}

def OutlineLoops : DF_Pass<"outline-loops", "::mlir::ModuleOp"> {
  let summary = "Make a function of each loop's body";
  let description = [{
    Ensures: each `df.scan` is a `df.outlined_scan`, and each `df.while` a
    `df.outlined_while`. What no step of a scan changes, such as a packed weight, is
    computed once, before it, unless the number of steps is late.
  }];
}

def DuplicateCentering : DF_Pass<"duplicate-centering"> {
  let summary = "Centre a tensor again for each reader, and never store the result";
  let description = [{
    Runs after the last CSE, which would undo it.

    Ensures: `x - broadcast(y)` has one reader, if a reduction keeps `x` in memory
    anyway. So has a cast of stored half precision to `f32`. Fusion then puts each
    copy in its reader's kernel.
  }];
}

def AnnotateFusion : DF_Pass<"annotate-fusion"> {
  let summary = "Record each op's fusion pattern";
  let description = [{
    Runs just before `--df-fuse`, since rewrites drop the attribute.

    Ensures: each op that implements `FusibleOpInterface` has a `df.fusion`.
    Dropout is `opaque`. It is a pure function of its indices, so `fuse-dropout`
    may call it `elementwise`, and its masks stay the same.
  }];
  let options = [
    Option<"fuseDropout", "fuse-dropout", "bool", "false", "Let dropout share a kernel">];
}

def Fuse : DF_Pass<"fuse"> {
  let summary = "Group ops into kernels";
  let description = [{
    An op joins the group that holds all of its readers, if its pattern allows:

    | Pattern | Joins |
    |---|---|
    | `elementwise`, `injective` | any group, unless that would compute it twice |
    | `broadcast` | every group that reads it, as a copy |
    | `reduction` | a group with no other reduction or anchor, through elementwise ops |
    | `anchor` | the same; of its own operands, only a matrix's transpose joins |
    | `opaque`, or no `df.fusion` | none, and nothing joins it |

    An op whose readers are in several groups joins the first to run, as one more
    result of it, if that group is elementwise.

    Ensures: each op that computes something is in a `df.fused` or is a
    call or a loop. Only constants, reads, views, guards and bindings remain outside,
    and each result of the function comes from a result of its own.
  }];
}

def PlanMemory : DF_Pass<"plan-memory"> {
  let summary = "Give each kernel's result a place";
  let description = [{
    Buffers whose lifetimes are disjoint share memory, and a result overwrites an
    input that dies, if the kernel reads it element by element. Buffers of static
    size get offsets in slot 0 of the arena. Those of symbolic size share further
    slots, which are sized on entry. Those of late size share blocks.

    Requires: `--df-fuse` has run.

    Ensures: each `df.fused` has `places`, and the function has `df.slots`.
  }];
  let options = [Option<"reuse", "reuse", "bool", "true", "Let buffers share memory">];
}

def VerifyPlan : DF_Pass<"verify-plan"> {
  let summary = "Check that no live buffer is overwritten";
  let description = [{
    Requires: `--df-plan-memory` has run.

    Ensures: each buffer fits its slot, and shares no byte with another that is
    live, other than one that it may overwrite in place. State is written only
    after its last read.
  }];
}
