// Matrix multiplication, and the packed layout that its GEMM reads.

include "dropforge/IR/Base.td"

def DF_MatMulOp : DF_LeadingOp<"matmul", [SameOperandsAndResultElementType]> {
  let summary = "Matrix multiplication";
  let description = [{
    Multiplies `[batch..., M, K]` by `[batch..., K, N]`, or by one `[K, N]` that
    all batches share. With `packed`, `rhs` is the `df.pack` of that operand.

        %y = df.matmul %x, %w : (tensor<8x64xf32>, tensor<64x10xf32>) -> tensor<8x10xf32>
  }];
  let arguments = (ins DF_NumberTensor:$lhs, DF_NumberTensor:$rhs, UnitAttr:$packed);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = [{
    $lhs `,` (`packed` $packed^)? $rhs attr-dict `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

def DF_PackOp : DF_TensorOp<"pack", "Injective", [SameOperandsAndResultElementType]> {
  let summary = "Cut a matrix into the micro-panels that a GEMM's microkernel reads";
  let description = [{
    `[batch..., K, N]` becomes `[batch..., ceil(N/width), K, width]`, where `width`
    is NR. Zeros fill the last micro-panel. On a constant, `--df-prepack` does it at compile time.

        %p = df.pack %w : tensor<64x40xf32> -> tensor<3x64x16xf32>
  }];
  let arguments = (ins DF_NumberTensor:$input);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}
