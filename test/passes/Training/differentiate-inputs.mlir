// RUN: sed s/DIRECTION/forward/ %s | dropforge-opt --split-input-file --df-differentiate-inputs \
// RUN:   | FileCheck %s --check-prefix=FORWARD
// RUN: sed s/DIRECTION/backward/ %s | dropforge-opt --split-input-file --df-differentiate-inputs \
// RUN:   | FileCheck %s --check-prefix=BACKWARD

// The tanh is saved. The exponential is an output already, and the transpose is recomputed. Nothing
// reads the bias, and no gradient reaches the last input.

// FORWARD-NOT: df.direction
// FORWARD: -> (tensor<2x3xf32> {df.name = "y"}, tensor<2x4xf32> {df.name = "saved.0.0"})
// FORWARD: %[[H:.*]] = df.unary tanh
// FORWARD: %[[Y:.*]] = df.unary exp
// FORWARD-NEXT: return %[[Y]], %[[H]]

// BACKWARD: @main(%[[W:[^:]*]]: tensor<3x4xf32> {df.name = "w"},
// BACKWARD-SAME: %[[DY:[^:]*]]: tensor<2x3xf32> {df.name = "gradient.y"},
// BACKWARD-SAME: %{{[^:]*}}: tensor<2x4xf32> {df.name = "saved.0.0"},
// BACKWARD-SAME: %[[Y:[^:]*]]: tensor<2x3xf32> {df.name = "y"})
// BACKWARD-SAME: "gradient.x"{{.*}}"gradient.w"{{.*}}"gradient.b"{{.*}}"gradient.unused"
// BACKWARD-NEXT: df.binary mul %[[DY]], %[[Y]]
// BACKWARD-NOT: df.unary
// BACKWARD: df.matmul %{{.*}}, %[[W]]
// BACKWARD-NOT: df.unary
// BACKWARD: return
module attributes {df.direction = "DIRECTION", df.gradients_of = array<i64: 0, 1, 2, 3>,
                   df.gradients_from = array<i64: 0>} {
  func.func @main(%x: tensor<2x4xf32> {df.name = "x"}, %w: tensor<3x4xf32> {df.name = "w"},
                  %b: tensor<2x3xf32> {df.name = "b"}, %unused: tensor<f32> {df.name = "unused"})
      -> (tensor<2x3xf32> {df.name = "y"}) {
    %h = df.unary tanh %x : tensor<2x4xf32>
    %t = df.transpose %w [1, 0] : tensor<3x4xf32> -> tensor<4x3xf32>
    %p = df.matmul %h, %t : (tensor<2x4xf32>, tensor<4x3xf32>) -> tensor<2x3xf32>
    %s = df.binary add %p, %b : tensor<2x3xf32>
    %y = df.unary exp %s : tensor<2x3xf32>
    return %y : tensor<2x3xf32>
  }
}

// -----

// A mask is drawn again, and a cast to a wider type is repeated, so nothing is saved.

// FORWARD: -> (tensor<8xf32> {df.name = "output0"}) {

// BACKWARD: @main(%[[HALF:[^:]*]]: tensor<8xf16> {df.name = "input1"},
// BACKWARD-SAME: {df.name = "gradient.output0"}, %[[KEY:[^:]*]]: !df.key)
// BACKWARD: df.cast %[[HALF]]
// BACKWARD: df.dropout %{{.*}}, %[[KEY]] site 3
module attributes {df.direction = "DIRECTION", df.gradients_of = array<i64: 0>,
                   df.gradients_from = array<i64: 0>} {
  func.func @main(%x: tensor<8xf32>, %half: tensor<8xf16>, %key: !df.key) -> tensor<8xf32> {
    %ratio = df.constant dense<0.5> : tensor<f32>
    %kept, %mask = df.dropout %x, %ratio, %key site 3 : tensor<8xf32>
    %wide = df.cast %half : tensor<8xf16> -> tensor<8xf32>
    %y = df.binary mul %kept, %wide : tensor<8xf32>
    return %y : tensor<8xf32>
  }
}

// -----

// Symbols travel beside the saved tensors, whose other sizes get symbols of their own.

// FORWARD: #df.dims<0, n>> {df.name = "saved.size0"}, tensor<1xi64> {df.name = "saved.sizes"})
// FORWARD: df.dim [size(m)]

// BACKWARD: #df.dims<0, n>> {df.name = "saved.size0"}, %[[SIZES:[^:]*]]: tensor<1xi64>
// BACKWARD: df.bind size(m) = %[[SIZES]][0]
// BACKWARD: df.require {{.*}}saved.axis0{{.*}} eq size(m)
// BACKWARD: df.rebind
// BACKWARD: df.require size(m) le n, "the slice must fit"
module attributes {df.direction = "DIRECTION", df.gradients_of = array<i64: 0>,
                   df.gradients_from = array<i64: 0>} {
  func.func @main(%x: tensor<?xf32, #df.dims<n>>, %count: tensor<i64>)
      -> tensor<?xf32, #df.dims<size(m)>> {
    df.bind size(m) = %count[0] : tensor<i64>
    df.require size(m) le n, "the slice must fit"
    %part = df.slice %x from [0] step [1]
        : tensor<?xf32, #df.dims<n>> -> tensor<?xf32, #df.dims<size(m)>>
    %y = df.unary exp %part : tensor<?xf32, #df.dims<size(m)>>
    return %y : tensor<?xf32, #df.dims<size(m)>>
  }
}
