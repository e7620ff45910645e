// Ops about symbolic sizes: shape checks, and bindings of data-dependent symbols.

include "dropforge/IR/Base.td"
include "dropforge/IR/Ops/ElementwiseEnums.td"

def DF_RequireOp : DF_Op<"require"> {
  let summary = "A shape check: a fact about sizes that is checked at run time";
  let description = [{
    If the comparison is false the run fails with `message`. That happens before
    any kernel runs, unless a side is data-dependent or the op is in a loop.

    The check also holds if any size in `unless_one` is 1, as broadcasting allows.
    An `assumed` fact is one that ONNX does not ask for, so another variant of the
    model may serve a run that fails it.

        df.require seq le 512, "the slice must fit"
        df.require rows eq seq unless_one [rows], "the mask must broadcast"
  }];
  let arguments = (ins DF_Predicate:$predicate, DF_DimsAttr:$sides, StrAttr:$message,
                       OptionalAttr<DF_DimsAttr>:$unless_one, UnitAttr:$assumed);
  let builders = [OpBuilder<(ins "Predicate":$predicate, "DimsAttr":$sides, "StringRef":$message), [{
    build($_builder, $_state, predicate, sides, message, /*unless_one=*/nullptr);
  }]>];
  let assemblyFormat = [{
    custom<Comparison>($predicate, $sides) (`unless_one` custom<DimList>($unless_one)^)?
    `,` $message attr-dict
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Dim getLhs() { return getSides().getDims()[0]; }
    Dim getRhs() { return getSides().getDims()[1]; }
    ArrayRef<Dim> getStretchedSizes() {
      return getUnlessOneAttr() ? getUnlessOneAttr().getDims() : ArrayRef<Dim>();
    }
  }];
}

def DF_BindOp : DF_Op<"bind"> {
  let summary = "Give a data-dependent symbol its value";
  let description = [{
    The value is one element of an integer or boolean tensor, or a formula. A `size`
    takes 0 in place of a negative one. On a GPU, reading an element waits for all
    the work that is queued.

        df.bind size(found) = %count[0] : tensor<i64>
        df.bind size(rest) = seq - size(found)
  }];
  let arguments = (ins DF_DimsAttr:$sides, Optional<DF_Tensor>:$input);
  let assemblyFormat = "custom<Binding>($sides, $input, type($input)) attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Dim getSymbol() { return getSides().getDims()[0]; }
    /// The formula, or with an input the row-major position of the element to read.
    Dim getSource() { return getSides().getDims()[1]; }
  }];
}
