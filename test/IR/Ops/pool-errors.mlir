// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<1x5x4xf32>) {
  // expected-error @below {{result must have shape [1, 3, 4], but has [1, 5, 4]}}
  %y = df.pool max %x <size [3] stride [1] dilation [1] low [0] high [0]>
      : tensor<1x5x4xf32> -> tensor<1x5x4xf32>
  return
}

// -----

func.func @pool_gradient(%dy: tensor<1x2x3xf32>) {
  // expected-error @below {{takes an argmax for 'max', and for no other kind}}
  %dx = df.pool_gradient max %dy <size [2] stride [2] dilation [1] low [0] high [0]>
      : (tensor<1x2x3xf32>) -> tensor<1x4x3xf32>
  return
}
