// Fused attention, its gradient, and the two ops that help it skip and split keys.

include "dropforge/IR/Base.td"

def DF_Float32Tensor : DF_TensorWhere<"::mlir::getElementTypeOrSelf($_self).isF32()", "f32 tensor">;
def DF_Int64Tensor : DF_TensorWhere<"::mlir::getElementTypeOrSelf($_self).isSignlessInteger(64)",
                                    "i64 tensor">;

// An op that computes the weights of an attention.
class DF_ScoringOp<string mnemonic> : DF_LeadingOp<mnemonic, [AttrSizedOperandSegments]> {
  dag scoreArguments = (ins DF_Float32Tensor:$queries, DF_Float32Tensor:$keys,
      DF_Float32Tensor:$values, Optional<DF_BoolTensor>:$mask, Optional<DF_Float32Tensor>:$bias,
      Optional<DF_Int64Tensor>:$spans, Optional<DF_Float32Tensor>:$factors, F64Attr:$scale,
      OptionalAttr<F64Attr>:$softcap);
  string scoreSyntax = [{
    $queries `,` $keys `,` $values `scale` $scale (`softcap` $softcap^)? (`mask` $mask^)?
    (`bias` $bias^)? (`spans` $spans^)? (`factors` $factors^)?
  }];
  let hasVerifier = 1;
}

def DF_AttentionOp : DF_ScoringOp<"attention"> {
  let summary = "Scaled dot-product attention, which never stores its scores";
  let description = [{
    `queries`, `keys`, `values` and `output` are `[batch, length, heads, size]`, with static
    heads of keys and static sizes. Each head of the keys and values serves an equal group of
    consecutive query heads. For each head:

        products = scale * queries * transpose(keys)
        capped   = softcap * tanh(products / softcap)
        scores   = select(mask, capped, 0) + bias
        output   = (softmax(scores) * factors) * values

    `mask`, `bias` and `factors` have the shape of the scores, `[batch, heads, queries, keys]`.
    The kernel computes their elements itself, so they need not exist in memory. Any chain of
    additions and selects has this form: hiding a key with `where(m, scores, -inf)` gives the
    mask `m` and the bias `select(m, 0, -inf)`. A dropout of the weights gives the factors
    `dropout(ones)`.

    `spans` is the `df.visible_keys` of the mask and the bias, with which the kernel skips keys.
    `sinks`, of shape `[batch, heads, queries]`, is one more score in each row, which has no
    value to weigh. A row whose softmax is NaN gives NaN, or zeros with `nan_to_zero`.
    `empty_to_zero` gives zeros only for a row whose scores are all minus infinity.

    `statistics` is `[batch, queries, heads, 2]`: each row's greatest score, and its sum of
    `exp(scores - greatest)`.

    In the *split* form both results have one more axis in front, for parts of the keys. The
    output is then not yet divided by the sums, which `df.merge_attention` does.

        %y, %statistics = df.attention %q, %k, %v scale 0.125
            : (tensor<1x8x6x64xf32>, tensor<1x20x2x64xf32>, tensor<1x20x2x64xf32>)
            -> (tensor<1x8x6x64xf32>, tensor<1x8x6x2xf32>)
  }];
  let arguments = !con(scoreArguments,
                       (ins Optional<DF_Float32Tensor>:$sinks, UnitAttr:$nan_to_zero,
                            UnitAttr:$empty_to_zero));
  let results = (outs DF_Float32Tensor:$output, DF_Float32Tensor:$statistics);
  let assemblyFormat = scoreSyntax # [{
    (`sinks` $sinks^)? (`nan_to_zero` $nan_to_zero^)?
    (`empty_to_zero` $empty_to_zero^)? attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    bool isSplit() { return getRank(getOutput()) == 5; }
  }];
}

def DF_AttentionGradientOp : DF_ScoringOp<"attention_gradient"> {
  let summary = "The gradients of a `df.attention`, with its weights recomputed from its statistics";
  let description = [{
    `gradient` is that of the output, and `deltas`, of shape `[batch, queries, heads]`, is the
    sum of each row of `gradient * output`. The gradients of the keys and the values have a head
    for each query head, and are yet to be summed over each group. The fourth result, if there
    is one, is the gradient of the bias.

        %dq, %dk, %dv = df.attention_gradient %q, %k, %v scale 0.125 from %dy, %statistics, %deltas
            : (tensor<1x8x2x4xf32>, tensor<1x8x2x4xf32>, tensor<1x8x2x4xf32>, tensor<1x8x2x4xf32>,
               tensor<1x8x2x2xf32>, tensor<1x8x2xf32>)
            -> (tensor<1x8x2x4xf32>, tensor<1x8x2x4xf32>, tensor<1x8x2x4xf32>)
  }];
  let arguments = !con(scoreArguments, (ins DF_Float32Tensor:$gradient,
                       DF_Float32Tensor:$statistics, DF_Float32Tensor:$deltas));
  let results = (outs DF_Float32Tensor:$queries_gradient, DF_Float32Tensor:$keys_gradient,
                      DF_Float32Tensor:$values_gradient, Optional<DF_Float32Tensor>:$bias_gradient);
  let assemblyFormat = scoreSyntax # [{
    `from` $gradient `,` $statistics `,` $deltas attr-dict `:` functional-type(operands, results)
  }];
}

def DF_VisibleKeysOp : DF_LeadingOp<"visible_keys"> {
  let summary = "The span of keys that each query of an attention can see";
  let description = [{
    `bias` and `mask` are those of a `df.attention`, with a size of 1 for each axis along which
    both repeat. A key is *hidden* if its bias is minus infinity, or far below the greatest of
    its row. The result has four numbers in place of each row:

    | Number | Is |
    |---|---|
    | 0, 1 | The first key that is not hidden, and the one after the last. An empty span is `keys, 0`. |
    | 2 | 1 if some key of the span has a bias or is masked, and otherwise 0 |
    | 3 | 1 if some key is hidden only *softly*, as by -10000, which a huge score could outweigh |

    All layers of a model usually share one, so it finds causality, windows and padding once
    for each run, however the file computes them.

        %spans = df.visible_keys %bias : (tensor<2x1x8x20xf32>) -> tensor<2x1x8x4xi64>
  }];
  let arguments = (ins DF_Float32Tensor:$bias, Optional<DF_BoolTensor>:$mask);
  let results = (outs DF_Int64Tensor:$result);
  let assemblyFormat = "$bias (`mask` $mask^)? attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def DF_MergeAttentionOp : DF_LeadingOp<"merge_attention"> {
  let summary = "Combine the parts of a split `df.attention`";
  let description = [{
    It rescales the parts to one greatest score, adds them, and divides by the sum of the
    exponentials. The two flags are as in `df.attention`.

        %y = df.merge_attention %parts, %statistics
            : (tensor<4x1x1x6x64xf32>, tensor<4x1x1x6x2xf32>) -> tensor<1x1x6x64xf32>
  }];
  let arguments = (ins DF_Float32Tensor:$parts, DF_Float32Tensor:$statistics,
                       UnitAttr:$nan_to_zero, UnitAttr:$empty_to_zero);
  let results = (outs DF_Float32Tensor:$result);
  let assemblyFormat = [{
    $parts `,` $statistics (`nan_to_zero` $nan_to_zero^)?
    (`empty_to_zero` $empty_to_zero^)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}
