// The op for a whole RNN, GRU or LSTM layer.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/RecurrentEnums.td"

def DF_RecurrentOp : DF_Op<"recurrent", [Pure]> {
  let summary = "A standard RNN, GRU or LSTM layer";
  let description = [{
    The input is `[steps, batch, features]`, and the output is
    `[steps, batch, directions*hidden]`. The weights, the biases and the states have
    ONNX's layouts, and a second direction runs backwards. The activations are ONNX's
    defaults. An LSTM has two states, and a GRU applies its reset gate after the
    state's matmul. Any other recurrent layer is a `df.scan`.

    The op has no kernel or gradient of its own. `--df-stack-recurrent` hands it to
    cuDNN, or else `--df-expand-recurrent` turns it into scans.

        %y, %h = df.recurrent tanh %x, %w, %r, %b from %h0
            : (tensor<9x4x3xf32>, tensor<1x8x3xf32>, tensor<1x8x8xf32>, tensor<1x16xf32>,
               tensor<1x4x8xf32>) -> (tensor<9x4x8xf32>, tensor<1x4x8xf32>)
  }];
  let arguments = (ins DF_Cell:$cell, DF_FloatTensor:$input, DF_FloatTensor:$weights,
                       DF_FloatTensor:$recurrence, DF_FloatTensor:$biases,
                       Variadic<DF_FloatTensor>:$initial);
  let results = (outs DF_FloatTensor:$output, Variadic<DF_FloatTensor>:$last);
  let assemblyFormat = [{
    $cell $input `,` $weights `,` $recurrence `,` $biases `from` $initial attr-dict
    `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}
