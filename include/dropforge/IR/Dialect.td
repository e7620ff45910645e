// The df dialect, with its types, attributes and interfaces.

#ifndef DROPFORGE_IR_DIALECT_TD
#define DROPFORGE_IR_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/TensorEncoding.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Dropforge_Dialect : Dialect {
  let name = "df";
  let cppNamespace = "::dropforge";
  let summary = "Tensor graphs with symbolic dimensions";
  let description = [{
    A model is a `func.func @main` over ranked tensors, in a module that records
    its `df.mode`. Arguments and results carry their ONNX names as `df.name`. An
    argument with a `df.default` is optional. A module with a `df.training` has
    more functions, which share its `df.variable`s.

    A tensor with run-time sizes spells them out in its encoding, as in
    `tensor<?x?x384xf32, #df.dims<batch, seq, 384>>`, so equal types mean equal
    shapes. A plain symbol is a dimension of some argument. A late one, spelled
    `size(n)` or `value(n)`, gets its value from a `df.bind` or a `df.while` that
    comes before each use. So no pass may move an op to an earlier place.

    Nothing is implicit: axes are not negative, elementwise ops take operands of
    one shape, and layers keep their channels on the last axis.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

def DF_KeyType : TypeDef<Dropforge_Dialect, "Key"> {
  let mnemonic = "key";
  let summary = "the generator's key";
  let description = [{
    The seed, stream and step of one run. It is an argument of `@main`, so no
    pass can see its value, and random ops are pure functions of it.
  }];
}

class DF_TensorWhere<string condition, string summary> : Type<
    CPred<"::dropforge::isGraphTensor($_self) && " # condition>,
    summary, "::mlir::RankedTensorType">;

def DF_Tensor : DF_TensorWhere<"true",
    "tensor of numbers or booleans, with a #df.dims encoding if its shape is dynamic">;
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

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

class DF_Attr<string name, string mnemonic_, list<Trait> traits = []>
    : AttrDef<Dropforge_Dialect, name, traits> {
  let mnemonic = mnemonic_;
}

// Owned by the attribute, since a Dim needs its destructor.
class DF_ShapeParameter<string summary> : AttrOrTypeParameter<"Shape", summary> {
  let cppAccessorType = "::llvm::ArrayRef<Dim>";
}

def DF_DimsAttr : DF_Attr<"Dims", "dims", [DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let summary = "a list of symbolic integers";
  let description = [{
    Each is a polynomial over symbols, `floordiv`, `min` and `max`:
    `#df.dims<batch*seq, floordiv(height + 1, 2), "any text">`.
  }];
  let parameters = (ins DF_ShapeParameter<"the values">:$dims);
  let assemblyFormat = "`<` custom<Dims>($dims) `>`";
  let skipDefaultBuilders = 1;
  let builders = [
    AttrBuilder<(ins "::llvm::ArrayRef<Dim>":$dims), "return $_get($_ctxt, Shape(dims));">];
}

def DF_WindowAttr : DF_Attr<"Window", "window"> {
  let summary = "how a window slides over the spatial axes";
  let description = [{
    Window `i` reads position `i*stride + tap*dilation - low` for each tap below
    `size`. `low` and `high` are the padding before and after the input.
  }];
  let parameters = (ins
    ArrayRefParameter<"int64_t">:$size, ArrayRefParameter<"int64_t">:$stride,
    ArrayRefParameter<"int64_t">:$dilation,
    DF_ShapeParameter<"">:$low, DF_ShapeParameter<"">:$high);
  let assemblyFormat = [{
    `<` `size` ` ` `[` $size `]` `stride` ` ` `[` $stride `]` `dilation` ` ` `[` $dilation `]`
    `low` ` ` `[` custom<Dims>($low) `]` `high` ` ` `[` custom<Dims>($high) `]` `>`
  }];
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    size_t getRank() const { return getSize().size(); }
    int64_t getTapCount() const;
    /// How many positions lie between the first tap and the last, both included.
    int64_t getSpan(size_t axis) const;
    bool isPadded() const;
    /// The same taps, with other padding.
    WindowAttr withPadding(::llvm::ArrayRef<Dim> low, ::llvm::ArrayRef<Dim> high) const;
    /// How many windows fit along each axis. With `ceil`, the last may overhang the padding.
    Shape getOutputSizes(::llvm::ArrayRef<Dim> inputSizes, bool ceil = false) const;
  }];
}

class DF_Enum<string name, string summary, list<list<string>> cases>
    : I32Enum<name, summary, !foreach(i, !range(cases),
        I32EnumCase<cases[i][0], i, cases[i][1]>)> {
  let cppNamespace = "::dropforge";
}

class DF_EnumAttr<EnumInfo info, string mnemonic> : EnumAttr<Dropforge_Dialect, info, mnemonic> {
  let assemblyFormat = "`<` $value `>`";
}

// Prints as a bare keyword in an op's syntax, with a space of its own before it.
class DF_KeywordAttr<EnumInfo info, string mnemonic> : EnumAttr<Dropforge_Dialect, info, mnemonic>;

def DF_Mode : DF_Enum<"Mode", "what a module is compiled for",
    [["Inference", "inference"], ["Training", "training"]]>;
def DF_ModeAttr : DF_EnumAttr<DF_Mode, "mode">;

def DF_FusionPattern : DF_Enum<"FusionPattern", "how an op may share a kernel",
    [["Elementwise", "elementwise"], ["Broadcast", "broadcast"], ["Injective", "injective"],
     ["Reduction", "reduction"], ["Anchor", "anchor"], ["Opaque", "opaque"]]>;
def DF_FusionPatternAttr : DF_EnumAttr<DF_FusionPattern, "fusion">;

def DF_Role : DF_Enum<"Role", "which of a variable's buffers",
    [["Value", "value"], ["Pending", "pending"], ["Gradient", "gradient"],
     ["FirstMoment", "first_moment"], ["SecondMoment", "second_moment"], ["Setting", "setting"]]>;

def DF_StateAttr : DF_Attr<"State", "state"> {
  let summary = "a buffer that outlives a run";
  let description = [{
    One of the buffers of a `df.variable`, as in `#df.state<value "fc.weight">`.
    `fresh` is what one backward pass found: a parameter's gradient, or a
    statistic's next value. The runtime keeps that only if the pass succeeds.
    A `setting` belongs to no variable: it is an `f64` scalar such as `"lr"`.
  }];
  let parameters = (ins EnumParameter<DF_Role>:$role, "::mlir::StringAttr":$name);
  let assemblyFormat = "`<` $role $name `>`";
  let builders = [AttrBuilderWithInferredContext<(ins "Role":$role, "::mlir::StringAttr":$name),
                                                 "return $_get(name.getContext(), role, name);">];
}

def DF_Storage : DF_Enum<"Storage", "where a buffer lives",
    [["Slot", "slot"], ["Output", "output"], ["Block", "block"]]>;

def DF_PlaceAttr : DF_Attr<"Place", "place"> {
  let summary = "the planned position of a buffer";
  let description = [{
    A byte offset into a slot of the arena, or into one of the model's outputs:
    `#df.place<slot 0 at 4096>`. The function's `df.slots` gives each slot's size.
    A buffer whose size is late has a block to itself, which grows when it must.
  }];
  let parameters = (ins EnumParameter<DF_Storage>:$storage, "int64_t":$index, "int64_t":$offset);
  let assemblyFormat = "`<` $storage $index `at` $offset `>`";
}

//===----------------------------------------------------------------------===//
// Interfaces and op classes
//===----------------------------------------------------------------------===//

def DF_FusibleOpInterface : OpInterface<"FusibleOpInterface"> {
  let cppNamespace = "::dropforge";
  let description = "An op that may share a kernel with others. Any other op is opaque.";
  let methods = [InterfaceMethod<"How results depend on operands.",
                                 "::dropforge::FusionPattern", "getFusionPattern">];
}

def DF_Resource : DF_Enum<"Resource", "what a session provides beyond memory and threads",
    [["Generator", "counter-based generator"], ["CudnnDropout", "cuDNN dropout states"]]>;

def DF_ResourceOpInterface : OpInterface<"ResourceOpInterface"> {
  let cppNamespace = "::dropforge";
  let description = "An op that may need something from the session.";
  let methods = [InterfaceMethod<"What its parameters make it need in a module of this mode.",
                                 "::std::optional<::dropforge::Resource>", "getResource",
                                 (ins "::dropforge::Mode":$mode)>];
}

class DF_Op<string mnemonic, list<Trait> traits = []> : Op<Dropforge_Dialect, mnemonic, traits>;

// A pure tensor op with a fixed fusion pattern.
class DF_TensorOp<string mnemonic, string pattern, list<Trait> traits = []>
    : DF_Op<mnemonic, traits # [Pure, DeclareOpInterfaceMethods<DF_FusibleOpInterface>]> {
  let extraClassDefinition =
      "FusionPattern $cppClass::getFusionPattern() { return FusionPattern::" # pattern # "; }";
}

#endif
