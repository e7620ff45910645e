// Ops that depend on the course of a run: guards, late symbols and loops.

#ifndef DROPFORGE_IR_CONTROLOPS_TD
#define DROPFORGE_IR_CONTROLOPS_TD

include "dropforge/IR/PrimitiveOps.td"

def DF_RequireOp : DF_Op<"require"> {
  let summary = "A fact about sizes that is checked at run time";
  let description = [{
    If the comparison is false the run fails with `message`. That happens before
    any kernel runs, unless a side is late or the op is in a loop.

        df.require seq le 512, "the slice must fit"
  }];
  let arguments = (ins DF_PredicateAttr:$predicate, DF_DimsAttr:$sides, StrAttr:$message);
  let assemblyFormat = "custom<Comparison>($predicate, $sides) `,` $message attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Dim getLhs() { return getSides().getDims()[0]; }
    Dim getRhs() { return getSides().getDims()[1]; }
  }];
}

def DF_BindOp : DF_Op<"bind"> {
  let summary = "Give a late symbol its value";
  let description = [{
    The value is one element of an integer or boolean tensor, or a formula. A `size`
    takes 0 in place of a negative one. On a GPU, reading an element waits for all
    that is queued.

        df.bind size(found) = %count[0] : tensor<i64>
        df.bind size(rest) = seq - size(found)
  }];
  let arguments = (ins DF_DimsAttr:$sides, Optional<DF_Tensor>:$input);
  let assemblyFormat = "custom<Binding>($sides, $input, type($input)) attr-dict";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    Dim getSymbol() { return getSides().getDims()[0]; }
    /// The formula, or the element's row-major position.
    Dim getSource() { return getSides().getDims()[1]; }
  }];
}

def DF_ScanOp : DF_Op<"scan", [RecursiveMemoryEffects, RecursivelySpeculatable, SingleBlock]> {
  let summary = "Run a body once for each step of a sequence";
  let description = [{
    The first `carried` inputs start values that pass from step to step, and the
    body yields their next values first. It takes one index of the first axis of
    each other input, and may read any value from outside. Each result stacks one
    yielded value along a new first axis.
    With `reverse` the steps run from the last index to the first.

        %sums = df.scan(%zero, %xs) carried 1
            : (tensor<4xf32>, tensor<9x4xf32>) -> tensor<9x4xf32> {
        ^bb0(%sum: tensor<4xf32>, %x: tensor<4xf32>):
          %next = df.binary add %sum, %x : tensor<4xf32>
          df.yield %next : tensor<4xf32>
        }
  }];
  let arguments = (ins Variadic<DF_Tensor>:$inputs, ConfinedAttr<I64Attr, [IntNonNegative]>:$carried,
                       UnitAttr:$reverse);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    `(` $inputs `)` `carried` $carried (`reverse` $reverse^)? attr-dict
    `:` functional-type($inputs, $outputs) $bodyRegion
  }];
  let hasRegionVerifier = 1;
  let extraClassDeclaration = [{
    ::mlir::OperandRange getInitial() { return getInputs().take_front(getCarried()); }
    ::mlir::OperandRange getSequences() { return getInputs().drop_front(getCarried()); }
  }];
}

def DF_WhileOp : DF_Op<"while", [SingleBlock]> {
  let summary = "Run a body for as long as a condition holds";
  let description = [{
    The inputs start values that pass from step to step, and the first is the
    condition. The body yields their next values, and may read any value from
    outside. The results are their last values, and then a stack of each other value
    that the body yields. An If is two of these, of which one takes a single step.

    It binds `sizes` in the body, and `finals` after it. The first of them counts the
    steps so far. Each other is the size of an argument's axis, which may change.

        %go_on, %y = df.while(%start, %x) sizes [size(i), size(n)] to [size(steps), size(m)]
            : (tensor<i1>, tensor<2xf32>) -> (tensor<i1>, tensor<?xf32, #df.dims<size(m)>>) {
        ^bb0(%unused: tensor<i1>, %a: tensor<?xf32, #df.dims<size(n)>>):
          ...
          df.yield %again, %doubled : tensor<i1>, tensor<?xf32, #df.dims<2*size(n)>>
        }
  }];
  let arguments = (ins Variadic<DF_Tensor>:$inputs, DF_DimsAttr:$sizes, DF_DimsAttr:$finals);
  let results = (outs Variadic<DF_Tensor>:$outputs);
  let regions = (region SizedRegion<1>:$bodyRegion);
  let assemblyFormat = [{
    `(` $inputs `)` `sizes` custom<DimList>($sizes) `to` custom<DimList>($finals) attr-dict
    `:` functional-type($inputs, $outputs) $bodyRegion
  }];
  let hasRegionVerifier = 1;
}

#endif
