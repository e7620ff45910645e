// RUN: dropforge-opt %s --split-input-file --df-differentiate | FileCheck %s

// A frozen weight passes gradients on and gets none. A tied one gets the sum over its uses.
// CHECK-LABEL: func @backward
// CHECK:       df.read <setting "loss_scale">
// CHECK:       %[[LAST:.*]] = df.filter_gradient
// CHECK:       df.matmul
// CHECK:       df.matmul
// CHECK:       %[[FIRST:.*]] = df.filter_gradient
// CHECK-NOT:   df.matmul
// CHECK-NOT:   df.filter_gradient
// CHECK:       %[[SUM:.*]] = df.binary add
// CHECK-NEXT:  return %{{.*}}, %[[SUM]]
!matrix = tensor<2x2xf32>
module {
  df.training output of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : !matrix
  func.func @loss(%x: !matrix) -> tensor<f32> {
    %w = df.read <value "w"> : !matrix
    %frozen = df.constant dense<2.0> : !matrix
    %a = df.matmul %x, %w : (!matrix, !matrix) -> !matrix
    %b = df.matmul %a, %frozen : (!matrix, !matrix) -> !matrix
    %c = df.matmul %b, %w : (!matrix, !matrix) -> !matrix
    %sum = df.reduce sum %c axes [0, 1] : !matrix -> tensor<1x1xf32>
    %loss = df.reshape %sum : tensor<1x1xf32> -> tensor<f32>
    return %loss : tensor<f32>
  }
}

// -----

// Dropout's gradient draws the forward's mask again.
// CHECK-LABEL: func @backward
// CHECK-SAME:  df.writes = #df.state<pending "w">
// CHECK:       df.dropout %{{.*}}, %[[DRAW:.*, %arg0 site 7 seed 3]] :
// CHECK:       %[[DW:[^,]*]], %{{.*}} = df.dropout %{{.*}}, %[[DRAW]] :
// CHECK-NEXT:  return %{{.*}}, %[[DW]]
module {
  df.training output of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<f32>
  func.func @loss(%key: !df.key) -> tensor<f32> {
    %w = df.read <value "w"> : tensor<f32>
    %ratio = df.constant dense<0.5> : tensor<f32>
    %y, %mask = df.dropout %w, %ratio, %key site 7 seed 3 : tensor<f32>
    return %y : tensor<f32>
  }
}

// -----

// A scan stacks its matmuls, and its weight's gradient is one GEMM after the reverse scan.
// CHECK-LABEL: func @backward
// CHECK:       %{{.*}}:2 = df.scan({{.*}}) carried 1 :
// CHECK:       df.scan({{.*}}) carried 1 reverse
// CHECK-COUNT-1: df.matmul
// CHECK-NOT:   df.matmul
// CHECK:       df.yield
// CHECK:       df.filter_gradient {{.*}} : (tensor<1x5x1xf32>, tensor<1x5x1xf32>)
!one = tensor<1x1xf32>
!five = tensor<5x1x1xf32>
module {
  df.training output of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : !one
  func.func @loss(%start: !one, %xs: !five) -> tensor<f32> {
    %w = df.read <value "w"> : !one
    %hs = df.scan(%start, %xs) carried 1 : (!one, !five) -> !five {
    ^bb0(%h: !one, %x: !one):
      %product = df.matmul %h, %w : (!one, !one) -> !one
      %next = df.binary mul %product, %x : !one
      df.yield %next : !one
    }
    %sum = df.reduce sum %hs axes [0] : !five -> tensor<1x1x1xf32>
    %loss = df.reshape %sum : tensor<1x1x1xf32> -> tensor<f32>
    return %loss : tensor<f32>
  }
}

// -----

// A parameter that only a loop's body reads gets a result that says whether the body ran.
// CHECK-LABEL: func @backward
// CHECK-SAME:  tensor<f64> {df.name = "w"}, tensor<f32> {df.writes = #df.state<pending "w">}
// CHECK:       df.while
// CHECK:       df.scan({{.*}}) carried 2 reverse
module {
  df.training output of 0 optimizer sgd
  df.variable parameter "w" = dense<1.0> : tensor<f32>
  func.func @loss(%taken: tensor<i1>, %x: tensor<f32>) -> tensor<f32> {
    %w = df.read <value "w"> : tensor<f32>
    %loop:2 = df.while(%taken, %x) sizes [size(i)] to [size(count)]
        : (tensor<i1>, tensor<f32>) -> (tensor<i1>, tensor<f32>) {
    ^bb0(%unused: tensor<i1>, %value: tensor<f32>):
      %stop = df.constant dense<false> : tensor<i1>
      %next = df.binary mul %value, %w : tensor<f32>
      df.yield %stop, %next : tensor<i1>, tensor<f32>
    }
    return %loop#1 : tensor<f32>
  }
}

// -----

// A module without a df.training gets no backward pass.
// CHECK:      module @untrained
// CHECK-NEXT:   func @loss(%arg0: tensor<f32>) -> tensor<f32>
// CHECK-NEXT:     return %arg0
module @untrained {
  func.func @loss(%x: tensor<f32>) -> tensor<f32> {
    return %x : tensor<f32>
  }
}
