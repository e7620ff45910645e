// Sources, elementwise arithmetic, data movement and reductions.

#ifndef DROPFORGE_IR_PRIMITIVEOPS_TD
#define DROPFORGE_IR_PRIMITIVEOPS_TD

include "dropforge/IR/Dialect.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

def DF_ConstantOp : DF_Op<"constant", [Pure, AllTypesMatch<["value", "result"]>]> {
  let summary = "A tensor known at compile time";
  let description = [{
    Small values are `dense`. Weights are resource blobs, which are neither
    hashed nor copied.

        %c = df.constant dense<[1.0, 2.0]> : tensor<2xf32>
  }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "attr-dict $value";
  let hasVerifier = 1;
}

def DF_DimOp : DF_TensorOp<"dim", "Broadcast"> {
  let summary = "Symbolic sizes, used as data";
  let description = [{
    The elements, in row-major order, are the values of `dims`.

        %shape = df.dim [batch, 2*seq] : tensor<2xi64>
  }];
  let arguments = (ins DF_DimsAttr:$dims);
  let results = (outs DF_IntegerTensor:$result);
  let assemblyFormat = "custom<DimList>($dims) attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def DF_IotaOp : DF_TensorOp<"iota", "Broadcast"> {
  let summary = "Each element's index along one axis";
  let description = [{
        %positions = df.iota axis 0 : tensor<128xi64>
  }];
  let arguments = (ins I64Attr:$axis);
  let results = (outs DF_IntegerTensor:$result);
  let assemblyFormat = "`axis` $axis attr-dict `:` type($result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Elementwise
//===----------------------------------------------------------------------===//

def DF_UnaryKind : DF_Enum<"UnaryKind", "a function of one element", [
    ["Not", "not"], ["Neg", "neg"], ["Abs", "abs"], ["Relu", "relu"], ["Floor", "floor"],
    ["Ceil", "ceil"], ["Sqrt", "sqrt"], ["Exp", "exp"], ["Log", "log"], ["Tanh", "tanh"],
    ["Sin", "sin"], ["Cos", "cos"], ["Erf", "erf"], ["Sigmoid", "sigmoid"], ["Gelu", "gelu"],
    ["GeluTanh", "gelu_tanh"], ["Softplus", "softplus"], ["Round", "round"], ["Sign", "sign"],
    ["Tan", "tan"], ["Asin", "asin"], ["Acos", "acos"], ["Atan", "atan"], ["Sinh", "sinh"],
    ["Cosh", "cosh"], ["Asinh", "asinh"], ["Acosh", "acosh"], ["Atanh", "atanh"]]>;
def DF_UnaryKindAttr : DF_KeywordAttr<DF_UnaryKind, "unary">;

def DF_UnaryOp : DF_TensorOp<"unary", "Elementwise", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Apply a function to each element";
  let description = [{
    `not` flips the bits of booleans and integers; `neg`, `abs`, `relu` and `sign` take any number; the rest
    take floats. `gelu` is the exact form and `gelu_tanh` the approximation.
    `round` takes ties to the even number.

        %y = df.unary relu %x : tensor<8xf32>
  }];
  let arguments = (ins DF_UnaryKindAttr:$kind, DF_Tensor:$input);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "`` $kind $input attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def DF_BinaryKind : DF_Enum<"BinaryKind", "a function of two elements", [
    ["Add", "add"], ["Sub", "sub"], ["Mul", "mul"], ["Div", "div"], ["Pow", "pow"],
    ["Min", "min"], ["Max", "max"], ["And", "and"], ["Or", "or"], ["Xor", "xor"],
    ["Rem", "rem"], ["ShiftLeft", "shift_left"], ["ShiftRight", "shift_right"]]>;
def DF_BinaryKindAttr : DF_KeywordAttr<DF_BinaryKind, "binary">;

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
  let arguments = (ins DF_BinaryKindAttr:$kind, DF_Tensor:$lhs, DF_Tensor:$rhs);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "`` $kind $lhs `,` $rhs attr-dict `:` type($lhs)";
  let hasVerifier = 1;
  let hasFolder = 1;
  let hasCanonicalizeMethod = 1;
}

def DF_Predicate : DF_Enum<"Predicate", "a comparison",
    [["Eq", "eq"], ["Ne", "ne"], ["Lt", "lt"], ["Le", "le"]]>;
def DF_PredicateAttr : DF_KeywordAttr<DF_Predicate, "predicate">;

def DF_CompareOp : DF_TensorOp<"compare", "Elementwise",
    [AllTypesMatch<["lhs", "rhs"]>, DF_IsMaskOf<"result", "lhs">]> {
  let summary = "Compare two tensors element by element";
  let description = [{
    Only `ne` is true of a NaN.

        %less = df.compare lt %x, %y : tensor<8xf32>
  }];
  let arguments = (ins DF_PredicateAttr:$predicate, DF_Tensor:$lhs, DF_Tensor:$rhs);
  let results = (outs DF_BoolTensor:$result);
  let assemblyFormat = "`` $predicate $lhs `,` $rhs attr-dict `:` type($lhs)";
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

// An op from one tensor to another, of a type that the syntax spells out.
class DF_ConversionOp<string mnemonic, string pattern, string syntax = "", list<Trait> traits = []>
    : DF_TensorOp<mnemonic, pattern, traits> {
  let arguments = (ins DF_Tensor:$input);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = "$input " # syntax # " attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def DF_CastOp : DF_ConversionOp<"cast", "Elementwise"> {
  let summary = "Convert each element to another type";
  let description = [{
    Floats become integers by rounding towards zero; they saturate, and NaN
    becomes 0. Integers wrap around. Anything but zero becomes `true`. An
    integer of under 8 bits wraps the result for 8. A float that is too large
    becomes an infinity, or NaN in a type without one, or else the largest.

        %y = df.cast %x : tensor<8xi64> -> tensor<8xf32>

    An `elidable` cast only restores the model's half precision after an op that was
    computed in `f32`. Its readers may take the unrounded input instead.
  }];
  let arguments = (ins DF_Tensor:$input, UnitAttr:$elidable);
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

class DF_MovementOp<string mnemonic, string pattern, string syntax = "">
    : DF_ConversionOp<mnemonic, pattern, syntax, [SameOperandsAndResultElementType]>;

def DF_BroadcastOp : DF_MovementOp<"broadcast", "Broadcast"> {
  let summary = "Repeat a tensor along axes of size 1";
  let description = [{
    Shapes are aligned at their last axis, as in NumPy. A filled tensor is a
    broadcast scalar.

        %y = df.broadcast %bias : tensor<64xf32> -> tensor<8x64xf32>
  }];
  let hasCanonicalizeMethod = 1;
}

def DF_ReshapeOp : DF_MovementOp<"reshape", "Elementwise"> {
  let summary = "The same elements, in the same order, under another shape";
  let description = [{
    Outside a kernel it is a view, and costs nothing.

        %y = df.reshape %x : tensor<8x64xf32> -> tensor<8x4x16xf32>
  }];
}

def DF_RebindOp : DF_MovementOp<"rebind", "Elementwise"> {
  let summary = "Respell dimensions that a `df.require` has made equal";
  let description = [{
    A view between shapes of one rank, whose equality cannot be proved.

        df.require a eq b, "the shapes must agree"
        %y = df.rebind %x : tensor<?xf32, #df.dims<a>> -> tensor<?xf32, #df.dims<b>>
  }];
}

def DF_BitcastOp : DF_ConversionOp<"bitcast", "Opaque"> {
  let summary = "The same bits, as another type of the same width";
  let description = [{
    It is a view, and never part of a kernel.

        %bits = df.bitcast %x : tensor<8xf32> -> tensor<8xi32>
  }];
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

def DF_TransposeOp : DF_MovementOp<"transpose", "Injective", "$permutation"> {
  let summary = "Reorder the axes";
  let description = [{
    Axis `i` of the result is axis `permutation[i]` of the input.

        %y = df.transpose %x [1, 0] : tensor<8x64xf32> -> tensor<64x8xf32>
  }];
  let arguments = (ins DF_Tensor:$input, DenseI64ArrayAttr:$permutation);
  let hasCanonicalizeMethod = 1;
}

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
    index counts from the end, and one out of range fails the run.

        %y = df.gather %table[%ids] axis 0
            : (tensor<100x64xf32>, tensor<8xi64>) -> tensor<8x64xf32>
  }];
  let arguments = (ins DF_Tensor:$input, Variadic<DF_IntegerTensor>:$indices, I64Attr:$axis);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = [{
    $input `[` $indices `]` `axis` $axis attr-dict `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

def DF_ScatterKind : DF_Enum<"ScatterKind", "what an update does to an element",
    [["Set", "set"], ["Add", "add"], ["Mul", "mul"], ["Min", "min"], ["Max", "max"]]>;
def DF_ScatterKindAttr : DF_KeywordAttr<DF_ScatterKind, "scatter">;

def DF_ScatterOp : DF_TensorOp<"scatter", "Opaque", [
    AllTypesMatch<["base", "result"]>, AllElementTypesMatch<["updates", "result"]>]> {
  let summary = "Update elements by index";
  let description = [{
    A copy of `base`, with `updates` applied in order to the elements that a
    `df.gather` with the same `indices` and `axis` reads. An index out of range
    changes nothing.

        %sums = df.scatter add %rows into %table[%ids] axis 0
            : (tensor<8x64xf32>, tensor<100x64xf32>, tensor<8xi64>) -> tensor<100x64xf32>
  }];
  let arguments = (ins DF_ScatterKindAttr:$kind, DF_Tensor:$updates, DF_Tensor:$base,
                       Variadic<DF_IntegerTensor>:$indices, I64Attr:$axis);
  let results = (outs DF_Tensor:$result);
  let assemblyFormat = [{
    `` $kind $updates `into` $base `[` $indices `]` `axis` $axis attr-dict
    `:` functional-type(operands, $result)
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

def DF_ReduceKind : DF_Enum<"ReduceKind", "a way to combine many elements",
    [["Sum", "sum"], ["Mean", "mean"], ["Product", "product"], ["Min", "min"], ["Max", "max"]]>;
def DF_ReduceKindAttr : DF_KeywordAttr<DF_ReduceKind, "reduce">;

def DF_ReduceOp : DF_TensorOp<"reduce", "Reduction", [SameOperandsAndResultElementType]> {
  let summary = "Combine the elements along some axes";
  let description = [{
    The `axes` ascend, and keep a size of 1 in the result. `mean` takes floats.

        %y = df.reduce mean %x axes [1] : tensor<8x64xf32> -> tensor<8x1xf32>
  }];
  let arguments = (ins DF_ReduceKindAttr:$kind, DF_NumberTensor:$input, DenseI64ArrayAttr:$axes);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = "`` $kind $input `axes` $axes attr-dict `:` type($input) `->` type($result)";
  let hasVerifier = 1;
}

def DF_CumulateOp : DF_TensorOp<"cumulate", "Opaque", [AllTypesMatch<["input", "result"]>]> {
  let summary = "Running sums or products along one axis";
  let description = [{
    Each element is combined with all before it. The kind is `sum` or `product`.

        %y = df.cumulate sum %x axis 1 : tensor<8x64xf32>
  }];
  let arguments = (ins DF_ReduceKindAttr:$kind, DF_NumberTensor:$input, I64Attr:$axis);
  let results = (outs DF_NumberTensor:$result);
  let assemblyFormat = "`` $kind $input `axis` $axis attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def DF_SortOp : DF_TensorOp<"sort", "Opaque"> {
  let summary = "The indices that sort each row, or the first of them";
  let description = [{
    The result's type says how many, which must not be more than a row has. Equal
    elements keep their order, and NaN is the largest.

        %best = df.sort descending %x : tensor<8x64xf32> -> tensor<8x5xi64>
  }];
  let arguments = (ins DF_NumberTensor:$input, UnitAttr:$descending);
  let results = (outs DF_IntegerTensor:$result);
  let assemblyFormat = [{
    (`descending` $descending^)? $input attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

#endif
