// Conversions between floats and the integer codes that stand for them.

include "dropforge/IR/Base.td"

// The scale and the zero point are each a scalar, or have the input's rank. Along each axis they have
// the input's size or 1. The exception is `axis`, along which one number serves a whole `block`.
class DF_AffineConversionOp<string mnemonic> : DF_TensorOp<mnemonic, "Opaque"> {
  let arguments = (ins DF_Tensor:$input, DF_FloatTensor:$scale, DF_Tensor:$zero,
                       ConfinedAttr<DefaultValuedAttr<I64Attr, "1">, [IntPositive]>:$block,
                       DefaultValuedAttr<I64Attr, "0">:$axis);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = [{
    operands (`block` $block^ `axis` $axis)? attr-dict `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

def DF_QuantizeOp : DF_AffineConversionOp<"quantize"> {
  let summary = "Turn floats into integer codes";
  let description = [{
    Each code is the `df.round_saturate` of `input / scale`, divided in the input's type.
    The scale and the zero point are each a scalar, or have the input's rank and broadcast
    to its shape. With a `block`, each of their elements serves that many along `axis`.
    `--df-expand-quantization` replaces it.

        %q = df.quantize %x, %scale, %zero
            : (tensor<8x64xf32>, tensor<f32>, tensor<ui8>) -> tensor<8x64xui8>
  }];
}

def DF_DequantizeOp : DF_AffineConversionOp<"dequantize"> {
  let summary = "Turn codes into the floats that they stand for";
  let description = [{
    Computes `(input - zero) * scale`, in `f32` at least, with parameters as those of a
    `df.quantize`. The codes may be small floats too. It is never folded, so that
    `--df-fuse-quantization` finds the codes of a weight. `--df-expand-quantization` replaces it.

        %w = df.dequantize %q, %scale, %zero block 32 axis 0
            : (tensor<64x10xi4>, tensor<2x10xf32>, tensor<i4>) -> tensor<64x10xf32>
  }];
}

def DF_QuantizeBlocksOp : DF_LeadingOp<"quantize_blocks", [AllTypesMatch<["scale", "sum"]>]> {
  let summary = "Quantise each block of each row by its largest magnitude";
  let description = [{
    Gives the left operand of a `df.block_matmul` of integers. The blocks divide the last axis.
    A block's `scale` is its largest magnitude over 127, its `codes` are the `df.quantize` of
    its elements with no zero point, and its `sum` adds up the values that those stand for.
    `--df-expand-quantization` replaces it if there are no integer kernels.

        %q, %scale, %sum = df.quantize_blocks %x block 32
            : tensor<8x64xf32> -> tensor<8x64xi8>, tensor<8x2xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input, ConfinedAttr<I64Attr, [IntPositive]>:$block);
  let results = (outs DF_IntegerTensor:$codes, DF_FloatTensor:$scale, DF_FloatTensor:$sum);
  let assemblyFormat =
      "$input `block` $block attr-dict `:` type($input) `->` type($codes) `,` type($scale)";
  let hasVerifier = 1;
}

def DF_RoundSaturateOp : DF_TensorOp<"round_saturate", "Elementwise",
    [AllTypesMatch<["zero", "result"]>]> {
  let summary = "Round to the nearest integer, add a zero point, and saturate";
  let description = [{
    Takes `f32` to an integer of up to 16 bits. Ties go to the even number, before the zero
    point is added. NaN becomes the lowest integer.

        %q = df.round_saturate %x, %zero : tensor<8xf32> -> tensor<8xui8>
  }];
  let arguments = (ins DF_FloatTensor:$input, DF_Tensor:$zero);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "$input `,` $zero attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}
