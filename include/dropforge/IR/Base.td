// What the definitions of ops share: constraints on types, and base classes.

#ifndef DROPFORGE_IR_BASE_TD
#define DROPFORGE_IR_BASE_TD

include "dropforge/IR/Attributes.td"
include "dropforge/IR/Interfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class DF_TensorWhere<string condition, string summary> : Type<
    CPred<"::dropforge::isGraphTensor($_self) && " # condition>,
    summary, "::mlir::RankedTensorType">;

def DF_Tensor : DF_TensorWhere<"true",
    "tensor of numbers or booleans, with a #df.dims encoding if its shape is dynamic">;
// Wide types have arithmetic. Narrow ones, such as int4 and float8, are only moved and cast.
class DF_WideTensor<string condition, string summary>
    : DF_TensorWhere<"!::dropforge::isNarrow($_self) && " # condition, summary>;
def DF_FloatTensor : DF_WideTensor<"::dropforge::isFloat($_self)", "floating-point tensor">;
def DF_BoolTensor : DF_TensorWhere<"::dropforge::isBool($_self)", "boolean tensor">;
def DF_NumberTensor : DF_WideTensor<"!::dropforge::isBool($_self)", "tensor of numbers">;
def DF_IntegerTensor : DF_WideTensor<"::dropforge::isInteger($_self)", "integer tensor">;
def DF_Value : AnyTypeOf<[DF_Tensor, DF_KeyType], "tensor or key">;

class DF_IsMaskOf<string mask, string value> : TypesMatchWith<
    mask # " is a boolean tensor with the shape of " # value, value, mask,
    "::dropforge::getMaskType($_self)">;

class DF_Op<string mnemonic, list<Trait> traits = []> : Op<Dropforge_Dialect, mnemonic, traits>;

// A pure tensor op with a fixed fusion pattern.
class DF_TensorOp<string mnemonic, string pattern, list<Trait> traits = []>
    : DF_Op<mnemonic, traits # [Pure, DeclareOpInterfaceMethods<DF_FusibleOpInterface>]> {
  let extraClassDefinition =
      "FusionPattern $cppClass::getFusionPattern() { return FusionPattern::" # pattern # "; }";
}

// A pure tensor op with a schedule of its own. Its fusion pattern follows from what that schedule
// says through DF_LeadingOpInterface.
class DF_LeadingOp<string mnemonic, list<Trait> traits = []>
    : DF_Op<mnemonic, traits # [Pure, DeclareOpInterfaceMethods<DF_FusibleOpInterface>]> {
  let extraClassDefinition =
      "FusionPattern $cppClass::getFusionPattern() { return getLeadingPattern(*this); }";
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

// A conversion that keeps the element type.
class DF_MovementOp<string mnemonic, string pattern, string syntax = "">
    : DF_ConversionOp<mnemonic, pattern, syntax, [SameOperandsAndResultElementType]>;

#endif
