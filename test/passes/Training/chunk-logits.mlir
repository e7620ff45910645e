// RUN: dropforge-opt %s --split-input-file --verify-diagnostics --df-chunk-logits='rows=4 min-classes=9' | FileCheck %s

// Eleven rows become three chunks of four. The bias's gradient is carried, without the last row.
// CHECK-LABEL: func @backward
// CHECK:      df.scan({{.*}}) carried 1 in_place {{.*}} -> (tensor<1x9xf32>, tensor<3x4x1xf32>, tensor<3x4x3xf32>)
// CHECK:        df.matmul {{.*}} -> tensor<4x9xf32>
// CHECK:        df.softmax log
// CHECK:        %[[D:.+]] = df.softmax_gradient log
// CHECK:        %[[REAL:.+]] = df.select %{{.+}}, %[[D]]
// CHECK:        df.reduce sum %[[REAL]] axes [0]
// CHECK:        df.yield
// CHECK-NOT:  11x9
// CHECK:      df.reduce sum %{{.+}} axes [0] : tensor<11x1xf32>
// CHECK-NOT:  11x9
module attributes {df.remarks} {
  df.training mse of 0 optimizer sgd
  func.func @backward(%x: tensor<11x3xf32>, %w: tensor<3x9xf32>, %t: tensor<9x3xf32>, %seed: tensor<f32>)
      -> (tensor<1x1xf32>, tensor<1x9xf32>, tensor<11x3xf32>) {
    %logits = df.matmul %x, %w : (tensor<11x3xf32>, tensor<3x9xf32>) -> tensor<11x9xf32>
    %p = df.softmax log %logits : tensor<11x9xf32>
    %terms = df.reduce sum %p axes [1] : tensor<11x9xf32> -> tensor<11x1xf32>
    %loss = df.reduce sum %terms axes [0] : tensor<11x1xf32> -> tensor<1x1xf32>
    %dp = df.broadcast %seed : tensor<f32> -> tensor<11x9xf32>
    %d = df.softmax_gradient log %dp, %p : tensor<11x9xf32>
    %db = df.reduce sum %d axes [0] : tensor<11x9xf32> -> tensor<1x9xf32>
    %dx = df.matmul %d, %t : (tensor<11x9xf32>, tensor<9x3xf32>) -> tensor<11x3xf32>
    return %loss, %db, %dx : tensor<1x1xf32>, tensor<1x9xf32>, tensor<11x3xf32>
  }
}

// -----

// CHECK-LABEL: func @backward
// CHECK-NOT: df.scan
module attributes {df.remarks} {
  df.training mse of 0 optimizer sgd
  func.func @backward(%x: tensor<11x3xf32>, %w: tensor<3x9xf32>) -> tensor<11x1xf32> {
    %logits = df.matmul %x, %w : (tensor<11x3xf32>, tensor<3x9xf32>) -> tensor<11x9xf32>
    // expected-remark @below {{the logits of all rows are held at once: their gradient depends on the loss of the whole batch}}
    %p = df.softmax log %logits : tensor<11x9xf32>
    %terms = df.reduce sum %p axes [1] : tensor<11x9xf32> -> tensor<11x1xf32>
    %loss = df.reduce sum %terms axes [0] : tensor<11x1xf32> -> tensor<1x1xf32>
    %dp = df.broadcast %loss : tensor<1x1xf32> -> tensor<11x9xf32>
    %d = df.softmax_gradient log %dp, %p : tensor<11x9xf32>
    %y = df.reduce sum %d axes [1] : tensor<11x9xf32> -> tensor<11x1xf32>
    return %y : tensor<11x1xf32>
  }
}
