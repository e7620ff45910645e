// RUN: dropforge-opt %s --df-inference-pipeline | dropforge-opt | FileCheck %s

// A binding stays if only a kernel's body or a loop's body uses it, and goes if nothing does.
// CHECK-LABEL: func private @step
// CHECK:       df.dim [value(inside)]
// CHECK-LABEL: func @main
// CHECK:       df.bind value(inside)
// CHECK:       df.outlined_while @step({{.*}}) shared 0 sizes [size(i)] to [size(steps)]
// CHECK-NOT:   unused
// CHECK:       df.bind value(kernel) = %arg1[1] : tensor<2xi64>
// CHECK-NEXT:  df.bind size(n) = 2*value(kernel)

// A buffer of data-dependent size has a block.
// CHECK:       df.fused() into [#df.place<block 0 at 0>]

// An output is written only after the shape check that makes it fit.
// CHECK:       df.sort
// CHECK:       df.require size(n) eq 4
// CHECK:       df.fused({{.*}}) into [#df.place<output 1 at 0>]
!found = tensor<?xi64, #df.dims<size(n)>>
module attributes {df.mode = #df.mode<inference>} {
  func.func @main(%go: tensor<i1>, %numbers: tensor<2xi64>, %x: tensor<i64>)
      -> (tensor<i64>, tensor<4xi64>) {
    df.bind value(inside) = %numbers[0] : tensor<2xi64>
    %loop:2 = df.while(%go, %x) sizes [size(i)] to [size(steps)]
        : (tensor<i1>, tensor<i64>) -> (tensor<i1>, tensor<i64>) {
    ^bb0(%unused: tensor<i1>, %sum: tensor<i64>):
      %term = df.dim [value(inside)] : tensor<i64>
      %next = df.binary add %sum, %term : tensor<i64>
      %on = df.compare lt %next, %term : tensor<i64>
      df.yield %on, %next : tensor<i1>, tensor<i64>
    }
    df.bind size(unused) = %x[0] : tensor<i64>
    df.bind value(kernel) = %numbers[1] : tensor<2xi64>
    df.bind size(n) = 2*value(kernel)
    %range = df.iota axis 0 : !found
    %order = df.sort descending %range : !found -> !found
    df.require size(n) eq 4, "four are needed"
    %four = df.rebind %order : !found -> tensor<4xi64>
    return %loop#1, %four : tensor<i64>, tensor<4xi64>
  }
}
