// Ops that compute each element from the elements at the same index.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/ElementwiseEnums.td"

def DF_UnaryOp : DF_TensorOp<"unary", "Elementwise", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Apply a function to each element";
  let description = [{
    `not` flips the bits of booleans and integers. `neg`, `abs`, `relu` and `sign` take
    any number, and the rest take floats. `gelu` is the exact form and `gelu_tanh` the
    approximation. `round` takes ties to the even number.

        %y = df.unary relu %x : tensor<8xf32>
  }];
  let arguments = (ins DF_UnaryKind:$kind, DF_Tensor:$input);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "$kind $input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def DF_BinaryOp : DF_TensorOp<"binary", "Elementwise", [AllTypesMatch<["lhs", "rhs", "result"]>]> {
  let summary = "Combine two tensors element by element";
  let description = [{
    Integers wrap around. Their `div` rounds towards zero, and a zero divisor
    fails the run. `rem` is C's `fmod`. `min` and `max` propagate NaN. `rem`
    takes floats, and `and`, `or` and `xor` take booleans or integers. The
    shifts take unsigned integers, and give 0 if they move all bits out. A negative
    power of an integer is 0, unless that integer is 1 or -1.

        %z = df.binary add %x, %y : tensor<8xf32>
  }];
  let arguments = (ins DF_BinaryKind:$kind, DF_Tensor:$lhs, DF_Tensor:$rhs);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "$kind $lhs `,` $rhs attr-dict `:` type($lhs)";
  let hasVerifier = 1;
  let hasFolder = 1;
  let hasCanonicalizeMethod = 1;
}

def DF_CompareOp : DF_TensorOp<"compare", "Elementwise",
    [AllTypesMatch<["lhs", "rhs"]>, DF_IsMaskOf<"result", "lhs">]> {
  let summary = "Compare two tensors element by element";
  let description = [{
    Only `ne` is true of a NaN.

        %less = df.compare lt %x, %y : tensor<8xf32>
  }];
  let arguments = (ins DF_Predicate:$predicate, DF_Tensor:$lhs, DF_Tensor:$rhs);
  let results = (outs DF_BoolTensor:$result);
  let assemblyFormat = "$predicate $lhs `,` $rhs attr-dict `:` type($lhs)";
}

def DF_SelectOp : DF_TensorOp<"select", "Elementwise",
    [AllTypesMatch<["on_true", "on_false", "result"]>, DF_IsMaskOf<"condition", "result">]> {
  let summary = "Choose each element from one of two tensors";
  let description = [{
        %z = df.select %condition, %x, %y : tensor<8xf32>
  }];
  let arguments = (ins DF_BoolTensor:$condition, DF_Tensor:$on_true, DF_Tensor:$on_false);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "$condition `,` $on_true `,` $on_false attr-dict `:` type($result)";
  let hasFolder = 1;
}

def DF_CheckOp : DF_TensorOp<"check", "Elementwise",
    [AllTypesMatch<["input", "result"]>, DF_IsMaskOf<"condition", "input">]> {
  let summary = "Pass values through, and fail the run where a condition is false";
  let description = [{
    In the message, `{}` stands for an integer at fault, and a final `{f}` for a
    float. A check of floats fails the run with the status `DF_NOT_FINITE`.

        %valid = df.check %labels, %in_range, "label {} is no class" : tensor<8xi64>
  }];
  let arguments = (ins DF_Tensor:$input, DF_BoolTensor:$condition, StrAttr:$message);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "$input `,` $condition `,` $message attr-dict `:` type($input)";
}

def DF_CastOp : DF_ConversionOp<"cast", "Elementwise"> {
  let summary = "Convert each element to another type";
  let description = [{
    Floats become integers by rounding towards zero; they saturate, and NaN
    becomes 0. Integers wrap around. Anything but zero becomes `true`. A cast
    to an integer of under 8 bits is a cast to 8 bits that then wraps around. A float
    that is too large becomes infinity. In a type with no infinity it becomes NaN, and
    in one with neither it becomes the largest value.

        %y = df.cast %x : tensor<8xi64> -> tensor<8xf32>

    An `elidable` cast only restores the model's half precision after an op that was
    computed in `f32`. Its readers may take the unrounded input instead.
  }];
  let arguments = (ins DF_Tensor:$input, UnitAttr:$elidable);
}

def DF_DetachOp : DF_TensorOp<"detach", "Elementwise", [SameOperandsAndResultType]> {
  let summary = "The same values, through which no gradient flows";
  let description = [{
    `--df-decompose` removes it, once the gradients exist.

        %y = df.detach %x : tensor<8xf32>
  }];
  let arguments = (ins DF_FloatTensor:$input);
  let results = (outs DF_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}
