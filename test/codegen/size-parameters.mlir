// RUN: dropforge-opt %s --df-fuse --df-plan-memory --df-outline-kernels | FileCheck %s

!a = tensor<?x4xf32, #df.dims<a, 4>>
!b = tensor<?x4xf32, #df.dims<parameter0, 4>>
!c = tensor<?x4xf32, #df.dims<2*a, 4>>

// Groups that differ only in the name of a size share a kernel, whose parameter avoids the model's
// names.
// CHECK:      df.bind size(parameter_0) = a
// CHECK-NEXT: df.launch @exp_0(%arg0)
// CHECK-NEXT: df.bind size(parameter_0) = parameter0
// CHECK-NEXT: df.launch @exp_0(%arg1)

// A size with another formula needs its own kernel, and a kernel with one size needs no parameter.
// CHECK-NEXT: df.launch @concat_1
// CHECK-NEXT: df.launch @exp_2
// CHECK:      func.func private @exp_0(%arg0: tensor<?x4xf32, #df.dims<size(parameter_0), 4>>)
// CHECK:      func.func private @concat_1(%arg0: tensor<?x4xf32, #df.dims<a, 4>>)
// CHECK:      func.func private @exp_2(%arg0: tensor<?x4xf32, #df.dims<2*a, 4>>)
func.func @main(%x: !a, %y: !b) -> (!a, !b, !c) {
  %p = df.unary exp %x : !a
  %q = df.unary exp %y : !b
  %both = df.concat %x, %x axis 0 : (!a, !a) -> !c
  %r = df.unary exp %both : !c
  return %p, %q, %r : !a, !b, !c
}
