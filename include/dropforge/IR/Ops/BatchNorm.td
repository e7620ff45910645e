// Batch normalisation. Passes recognise these ops and replace them, so they have no kernel.

include "dropforge/IR/Base.td"

def DF_BatchNormOp : DF_TensorOp<"batch_norm", "Opaque", [
    AllTypesMatch<["input", "result"]>, AllTypesMatch<["scale", "bias", "mean", "variance"]>,
    SameOperandsAndResultElementType]> {
  let summary = "Normalise each channel with given statistics";
  let description = [{
    `(input - mean) / sqrt(variance + epsilon) * scale + bias`, with one of each
    for every index of the last axis. `--df-fold-batch-norm` removes it.

        %y = df.batch_norm %x, %scale, %bias, %mean, %variance epsilon 1.0e-5
            : tensor<1x32x8xf32>, tensor<8xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_FloatTensor:$scale, DF_FloatTensor:$bias,
                       DF_FloatTensor:$mean, DF_FloatTensor:$variance, F64Attr:$epsilon);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = [{
    $input `,` $scale `,` $bias `,` $mean `,` $variance `epsilon` $epsilon attr-dict
    `:` type($input) `,` type($scale)
  }];
  let hasVerifier = 1;
}

def DF_BatchNormTrainingOp : DF_TensorOp<"batch_norm_training", "Opaque", [
    AllTypesMatch<["input", "output"]>, AllTypesMatch<["scale", "bias", "mean", "variance"]>,
    SameOperandsAndResultElementType]> {
  let summary = "Normalise each channel with its own statistics";
  let description = [{
    A `df.batch_norm` with the mean and the biased variance of `input`, which it
    also gives. `--df-decompose` removes it.

        %y, %mean, %variance = df.batch_norm_training %x, %scale, %bias epsilon 1.0e-5
            : tensor<4x32x8xf32>, tensor<8xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_FloatTensor:$scale, DF_FloatTensor:$bias,
                       F64Attr:$epsilon);
  let results = (outs DF_FloatTensor:$output, DF_FloatTensor:$mean, DF_FloatTensor:$variance);
  let assemblyFormat = [{
    $input `,` $scale `,` $bias `epsilon` $epsilon attr-dict `:` type($input) `,` type($scale)
  }];
  let hasVerifier = 1;
}
