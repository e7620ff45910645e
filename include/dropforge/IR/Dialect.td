// The df dialect and its one type.

#ifndef DROPFORGE_IR_DIALECT_TD
#define DROPFORGE_IR_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Dropforge_Dialect : Dialect {
  let name = "df";
  let cppNamespace = "::dropforge";
  let summary = "Tensor graphs with symbolic dimensions";
  let description = [{
    A model is a `func.func @main` over ranked tensors, in a module that records
    its `df.mode` and, after the import, its `df.target`. Arguments and results carry their ONNX names as `df.name`. An
    argument with a `df.default` is optional. A module with a `df.training` has
    more functions, which share its `df.variable`s.

    A tensor with run-time sizes spells them out in its encoding, as in
    `tensor<?x?x384xf32, #df.dims<batch, seq, 384>>`, so equal types mean equal
    shapes. A plain symbol is a dimension of some argument. A data-dependent
    one, spelled `size(n)` or `value(n)`, gets its value in the middle of a run, from
    a `df.bind` or a `df.while`. No SSA value ties that op to the symbol's users: it
    only comes before them. So a pass may move an op later, but never earlier.

    Nothing is implicit: axes are not negative, elementwise ops take operands of
    one shape, and layers keep their channels on the last axis.
  }];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
}

def DF_KeyType : TypeDef<Dropforge_Dialect, "Key"> {
  let mnemonic = "key";
  let summary = "the generator's key";
  let description = [{
    The seed, stream and step of one run. It is an argument of `@main`, so no
    pass can see its value, and random ops are pure functions of it.
  }];
}

#endif
