// RUN: dropforge-opt %s --df-recognize-layers | FileCheck %s

!x = tensor<4x4xf32>

// CHECK-LABEL: func @gelu_in_any_order
// CHECK-NEXT:    df.unary gelu %arg0
// CHECK-NEXT:    return
func.func @gelu_in_any_order(%x: !x) -> !x {
  %root = df.constant dense<0.70710678> : !x
  %one = df.constant dense<1.0> : !x
  %two = df.constant dense<2.0> : !x
  %scaled = df.binary mul %root, %x : !x
  %erf = df.unary erf %scaled : !x
  %gate = df.binary add %one, %erf : !x
  %half = df.binary div %gate, %two : !x
  %y = df.binary mul %half, %x : !x
  return %y : !x
}

// CHECK-LABEL: func @gate_of_another_value
// CHECK-NOT:     gelu
func.func @gate_of_another_value(%x: !x, %other: !x) -> !x {
  %root = df.constant dense<0.70710678> : !x
  %one = df.constant dense<1.0> : !x
  %two = df.constant dense<2.0> : !x
  %scaled = df.binary mul %root, %other : !x
  %erf = df.unary erf %scaled : !x
  %gate = df.binary add %one, %erf : !x
  %half = df.binary div %gate, %two : !x
  %y = df.binary mul %half, %x : !x
  return %y : !x
}

// CHECK-LABEL: func @by_tanh
// CHECK-NEXT:    df.unary gelu_tanh %arg0
// CHECK-NEXT:    return
func.func @by_tanh(%x: !x) -> !x {
  %cubic = df.constant dense<0.044715> : !x
  %scale = df.constant dense<0.7978846> : !x
  %one = df.constant dense<1.0> : !x
  %half = df.constant dense<0.5> : !x
  %0 = df.binary mul %x, %x : !x
  %1 = df.binary mul %0, %x : !x
  %2 = df.binary mul %1, %cubic : !x
  %3 = df.binary add %x, %2 : !x
  %4 = df.binary mul %3, %scale : !x
  %5 = df.unary tanh %4 : !x
  %gate = df.binary add %5, %one : !x
  %6 = df.binary mul %x, %half : !x
  %y = df.binary mul %6, %gate : !x
  return %y : !x
}

// CHECK-LABEL: func @normalised_rows
// CHECK-NEXT:    df.layer_norm %arg0 epsilon 2.500000e-01
// CHECK-NEXT:    return
func.func @normalised_rows(%x: !x) -> !x {
  %epsilon = df.constant dense<0.25> : tensor<4x1xf32>
  %mean = df.reduce mean %x axes [1] : !x -> tensor<4x1xf32>
  %means = df.broadcast %mean : tensor<4x1xf32> -> !x
  %centred = df.binary sub %x, %means : !x
  %square = df.binary mul %centred, %centred : !x
  %variance = df.reduce mean %square axes [1] : !x -> tensor<4x1xf32>
  %padded = df.binary add %variance, %epsilon : tensor<4x1xf32>
  %deviation = df.unary sqrt %padded : tensor<4x1xf32>
  %deviations = df.broadcast %deviation : tensor<4x1xf32> -> !x
  %y = df.binary div %centred, %deviations : !x
  return %y : !x
}

// CHECK-LABEL: func @rows_but_not_columns
// CHECK:         %[[ROWS:.+]] = df.softmax %arg0
// CHECK-NOT:     df.softmax
// CHECK:         %[[COLUMNS:.+]] = df.binary div
// CHECK-NEXT:    return %[[ROWS]], %[[COLUMNS]]
func.func @rows_but_not_columns(%x: !x) -> (!x, !x) {
  %max = df.reduce max %x axes [1] : !x -> tensor<4x1xf32>
  %maxima = df.broadcast %max : tensor<4x1xf32> -> !x
  %shifted = df.binary sub %x, %maxima : !x
  %exp = df.unary exp %shifted : !x
  %row = df.reduce sum %exp axes [1] : !x -> tensor<4x1xf32>
  %rows = df.broadcast %row : tensor<4x1xf32> -> !x
  %y = df.binary div %exp, %rows : !x
  %column = df.reduce sum %exp axes [0] : !x -> tensor<1x4xf32>
  %columns = df.broadcast %column : tensor<1x4xf32> -> !x
  %z = df.binary div %exp, %columns : !x
  return %y, %z : !x, !x
}

// The nearest float16 to 1/sqrt(2) is 0.70703125, which would be too far off in float32.
// CHECK-LABEL: func @rounded_to_half
// CHECK-NEXT:    df.unary gelu %arg0
func.func @rounded_to_half(%x: tensor<4xf16>) -> tensor<4xf16> {
  %root = df.constant dense<0.70703125> : tensor<4xf16>
  %one = df.constant dense<1.0> : tensor<4xf16>
  %half = df.constant dense<0.5> : tensor<4xf16>
  %scaled = df.binary mul %x, %root : tensor<4xf16>
  %erf = df.unary erf %scaled : tensor<4xf16>
  %gate = df.binary add %erf, %one : tensor<4xf16>
  %gated = df.binary mul %x, %gate : tensor<4xf16>
  %y = df.binary mul %gated, %half : tensor<4xf16>
  return %y : tensor<4xf16>
}

// CHECK-LABEL: func @too_coarse_for_single
// CHECK-NOT:     gelu
func.func @too_coarse_for_single(%x: tensor<4xf32>) -> tensor<4xf32> {
  %root = df.constant dense<0.70703125> : tensor<4xf32>
  %one = df.constant dense<1.0> : tensor<4xf32>
  %half = df.constant dense<0.5> : tensor<4xf32>
  %scaled = df.binary mul %x, %root : tensor<4xf32>
  %erf = df.unary erf %scaled : tensor<4xf32>
  %gate = df.binary add %erf, %one : tensor<4xf32>
  %gated = df.binary mul %x, %gate : tensor<4xf32>
  %y = df.binary mul %gated, %half : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func @rms_norm
// CHECK-NEXT:    %[[QUOTIENT:.+]] = df.layer_norm rms %arg0 epsilon 2.5
// CHECK-NEXT:    %[[RECIPROCAL:.+]] = df.layer_norm rms %arg0
// CHECK-NEXT:    %[[POWER:.+]] = df.layer_norm rms %arg0
// CHECK-NEXT:    return %[[QUOTIENT]], %[[RECIPROCAL]], %[[POWER]]
!column = tensor<4x1xf32>
func.func @rms_norm(%x: !x) -> (!x, !x, !x) {
  %epsilon = df.constant dense<0.25> : !column
  %one = df.constant dense<1.0> : !column
  %exponent = df.constant dense<-0.5> : !column
  %square = df.binary mul %x, %x : !x
  %mean = df.reduce mean %square axes [1] : !x -> !column
  %padded = df.binary add %mean, %epsilon : !column
  %root = df.unary sqrt %padded : !column
  %roots = df.broadcast %root : !column -> !x
  %a = df.binary div %x, %roots : !x
  %inverse = df.binary div %one, %root : !column
  %inverses = df.broadcast %inverse : !column -> !x
  %b = df.binary mul %inverses, %x : !x
  %power = df.binary pow %padded, %exponent : !column
  %powers = df.broadcast %power : !column -> !x
  %c = df.binary mul %x, %powers : !x
  return %a, %b, %c : !x, !x, !x
}

// CHECK-LABEL: func @rms_of_another_value_or_of_columns
// CHECK-NOT:     df.layer_norm
func.func @rms_of_another_value_or_of_columns(%x: !x, %other: !x) -> (!x, !x) {
  %epsilon = df.constant dense<0.25> : !column
  %square = df.binary mul %x, %x : !x
  %mean = df.reduce mean %square axes [1] : !x -> !column
  %padded = df.binary add %mean, %epsilon : !column
  %root = df.unary sqrt %padded : !column
  %roots = df.broadcast %root : !column -> !x
  %a = df.binary div %other, %roots : !x
  %epsilons = df.constant dense<0.25> : tensor<1x4xf32>
  %down = df.reduce mean %square axes [0] : !x -> tensor<1x4xf32>
  %sum = df.binary add %down, %epsilons : tensor<1x4xf32>
  %row = df.unary sqrt %sum : tensor<1x4xf32>
  %rows = df.broadcast %row : tensor<1x4xf32> -> !x
  %b = df.binary div %x, %rows : !x
  return %a, %b : !x, !x
}
