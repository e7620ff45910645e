// Ops that take no tensor: constants, symbolic sizes and indices.

include "dropforge/IR/Base.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"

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
