// Ops that rearrange a whole tensor's elements, or give its bytes another type.

include "dropforge/IR/Base.td"

def DF_BroadcastOp : DF_MovementOp<"broadcast", "Broadcast"> {
  let summary = "Repeat a tensor along axes of size 1";
  let description = [{
    Shapes are aligned at their last axis, as in NumPy. A filled tensor is a
    broadcast scalar.

        %y = df.broadcast %bias : tensor<64xf32> -> tensor<8x64xf32>
  }];
  let hasCanonicalizeMethod = 1;
}

def DF_StretchOp : DF_MovementOp<"stretch", "Injective"> {
  let summary = "Repeat a tensor along the symbolic axes that turn out to have size 1";
  let description = [{
    A broadcast that only the run can decide. Where the two shapes differ, an
    earlier `df.require` fails the run unless the input's size is the result's, or 1.

        df.require rows eq seq unless_one [rows], "the mask must broadcast"
        %y = df.stretch %x : tensor<?xf32, #df.dims<rows>> -> tensor<?xf32, #df.dims<seq>>
  }];
}

def DF_ReshapeOp : DF_MovementOp<"reshape", "Elementwise"> {
  let summary = "The same elements, in the same order, under another shape";
  let description = [{
    Outside a kernel it is a view, and costs nothing.

        %y = df.reshape %x : tensor<8x64xf32> -> tensor<8x4x16xf32>
  }];
}

def DF_RebindOp : DF_MovementOp<"rebind", "Elementwise"> {
  let summary = "Rewrite sizes in terms of others that a shape check has made equal";
  let description = [{
    A view between two shapes of one rank. The compiler cannot prove them equal, but
    an earlier `df.require` fails the run unless they are.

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

def DF_TransposeOp : DF_MovementOp<"transpose", "Injective", "$permutation"> {
  let summary = "Reorder the axes";
  let description = [{
    Axis `i` of the result is axis `permutation[i]` of the input.

        %y = df.transpose %x [1, 0] : tensor<8x64xf32> -> tensor<64x8xf32>
  }];
  let arguments = (ins DF_Tensor:$input, DenseI64ArrayAttr:$permutation);
  let hasCanonicalizeMethod = 1;
}
