// Ops that cut, pad, join and look up tensors.

include "dropforge/IR/Base.td"

def DF_SliceOp : DF_MovementOp<"slice", "Injective", "`from` custom<DimList>($start) `step` $step"> {
  let summary = "An evenly spaced part of a tensor";
  let description = [{
    Element `i` is `input[start + i*step]`. The result's type gives the sizes.

        %y = df.slice %x from [0, 63] step [1, -1] : tensor<8x64xf32> -> tensor<8x16xf32>
  }];
  let arguments = (ins DF_Tensor:$input, DF_DimsAttr:$start, DenseI64ArrayAttr:$step);
}

def DF_PadOp : DF_MovementOp<"pad", "Injective", "`low` custom<DimList>($low)"> {
  let summary = "Surround a tensor with zeros";
  let description = [{
    The input lands at `low`. The result's type gives the sizes.

        %y = df.pad %x low [0, 1] : tensor<8x64xf32> -> tensor<8x66xf32>
  }];
  let arguments = (ins DF_Tensor:$input, DF_DimsAttr:$low);
}

def DF_ConcatOp : DF_TensorOp<"concat", "Injective", [SameOperandsAndResultElementType]> {
  let summary = "Join tensors along one axis";
  let description = [{
        %z = df.concat %x, %y axis 0 : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  }];
  let arguments = (ins Variadic<DF_Tensor>:$inputs, I64Attr:$axis);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` functional-type($inputs, $result)";
  let hasVerifier = 1;
  let hasFolder = 1;
  let hasCanonicalizeMethod = 1;
}

def DF_GatherOp : DF_TensorOp<"gather", "Injective", [AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Look elements up by index";
  let description = [{
    NumPy's advanced indexing. The `indices` have one shape, and address
    consecutive axes from `axis` on; that shape replaces those axes. A negative
    index counts from the end, and one out of range fails the run. With `in_bounds`, the compiler
    knows that no index is negative or out of range, and the kernel tests none.

        %y = df.gather %table[%ids] axis 0
            : (tensor<100x64xf32>, tensor<8xi64>) -> tensor<8x64xf32>
  }];
  let arguments = (ins DF_Tensor:$input, Variadic<DF_IntegerTensor>:$indices, I64Attr:$axis,
                       UnitAttr:$in_bounds);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = [{
    $input `[` $indices `]` `axis` $axis attr-dict `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}
