// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{do not match the tensor's shape}}
func.func private @f(tensor<?x3xf32, #df.dims<n, 4>>)

// -----

// expected-error @below {{a static shape takes no encoding}}
func.func private @f(tensor<3xf32, #df.dims<3>>)

// -----

func.func @f() {
  // expected-error @below {{a divisor must be positive, but is 0}}
  %y = df.dim [floordiv(n, 0)] : tensor<i64>
  return
}

// -----

func.func @f() {
  // expected-error @below {{expected an integer or a symbol}}
  %y = df.dim [n +] : tensor<i64>
  return
}

// -----

// expected-error @below {{"df.mode" must be a #df.mode}}
module attributes {df.mode = "training"} {}

// -----

// expected-error @below {{the default of argument 0 must be a constant}}
func.func private @f(tensor<2xf32> {df.default = dense<0> : tensor<2xi32>})

// -----

func.func @f(%x: tensor<?xf32>) {
  // expected-error @below {{with a #df.dims encoding if its shape is dynamic}}
  %y = df.unary exp %x : tensor<?xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs 16 bytes, but its resource has 0}}
  %y = df.constant dense_resource<missing> : tensor<4xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{has 1 values for 2 elements}}
  %y = df.dim [n] : tensor<2xi64>
  return
}

// -----

func.func @f() {
  // expected-error @below {{axis 1 is outside a tensor of rank 1}}
  %y = df.iota axis 1 : tensor<2xi64>
  return
}

// -----

func.func @f(%x: tensor<2xi32>) {
  // expected-error @below {{'exp' does not take int32}}
  %y = df.unary exp %x : tensor<2xi32>
  return
}

// -----

func.func @f(%x: tensor<2xi1>) {
  // expected-error @below {{'add' does not take bool}}
  %y = df.binary add %x, %x : tensor<2xi1>
  return
}

// -----

func.func @f(%x: tensor<2xi1>) {
  // expected-error @below {{result must have shape [2], but has [3]}}
  %y = df.cast %x : tensor<2xi1> -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @below {{cannot broadcast [2] to [2, 3]}}
  %y = df.broadcast %x : tensor<2xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<?xf32, #df.dims<n>>) {
  // expected-error @below {{turns n elements into 2*n}}
  %y = df.reshape %x : tensor<?xf32, #df.dims<n>> -> tensor<?x2xf32, #df.dims<n, 2>>
  return
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @below {{turns a size of 2 into 3}}
  %y = df.rebind %x : tensor<2xf32> -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x2xf32>) {
  // expected-error @below {{[0, 0] is not a permutation of 2 axes}}
  %y = df.transpose %x [0, 0] : tensor<2x2xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{reads index 5 of an axis of size 4}}
  %y = df.slice %x from [1] step [2] : tensor<4xf32> -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{start must have rank 1, but has 2}}
  %y = df.slice %x from [0, 0] step [1] : tensor<4xf32> -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{cannot put 4 elements at 2 in an axis of size 5}}
  %y = df.pad %x low [2] : tensor<4xf32> -> tensor<5xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{result must have shape [8], but has [7]}}
  %y = df.concat %x, %x axis 0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{needs at least one index}}
  %y = df.gather %x[] axis 0 : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4x3xf32>, %i: tensor<5xi64>) {
  // expected-error @below {{result must have shape [5, 3], but has [5]}}
  %y = df.gather %x[%i] axis 0 : (tensor<4x3xf32>, tensor<5xi64>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%x: tensor<2x2xf32>) {
  // expected-error @below {{needs ascending axes, but has [1, 0]}}
  %y = df.reduce sum %x axes [1, 0] : tensor<2x2xf32> -> tensor<1x1xf32>
  return
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @below {{needs at least one axis}}
  %y = df.reduce sum %x axes [] : tensor<2xf32> -> tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{rhs must have shape [3, 3], but has [2, 3]}}
  %y = df.matmul %x, %x : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<4x20xf32>) {
  // expected-error @below {{result must have shape [2, 4, 16], but has [1, 4, 16]}}
  %y = df.pack %x : tensor<4x20xf32> -> tensor<1x4x16xf32>
  return
}

// -----

func.func @f(%x: tensor<4x20xf32>) {
  // expected-error @below {{panels must have a static, positive width}}
  %y = df.pack %x : tensor<4x20xf32> -> tensor<1x4x0xf32>
  return
}

// -----

func.func @f(%x: tensor<1x5x4xf32>, %w: tensor<3x4x4xf32>) {
  // expected-error @below {{3 groups must divide 4 input and 4 output channels}}
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [0] high [0]> groups 3
      : (tensor<1x5x4xf32>, tensor<3x4x4xf32>) -> tensor<1x3x4xf32>
  return
}

// -----

func.func @f(%x: tensor<1x5x4xf32>) {
  // expected-error @below {{result must have shape [1, 3, 4], but has [1, 5, 4]}}
  %y = df.pool max %x <size [3] stride [1] dilation [1] low [0] high [0]>
      : tensor<1x5x4xf32> -> tensor<1x5x4xf32>
  return
}

// -----

// expected-error @below {{must be positive 32-bit integers, but one is 0}}
module attributes {test.w = #df.window<size [0] stride [1] dilation [1] low [0] high [0]>} {}

// -----

// expected-error @below {{padding must not be negative, but is -1}}
module attributes {test.w = #df.window<size [1] stride [1] dilation [1] low [-1] high [0]>} {}

// -----

// expected-error @below {{needs one size, stride, dilation and padding for each axis}}
module attributes {test.w = #df.window<size [1, 1] stride [1] dilation [1] low [0] high [0]>} {}

// -----

func.func @f(%x: tensor<2x4xf32>, %v: tensor<2xf32>) {
  // expected-error @below {{scale must have shape [4], but has [2]}}
  %y = df.batch_norm %x, %v, %v, %v, %v epsilon 0.1 : tensor<2x4xf32>, tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @below {{needs a rank of at least 1, but an operand has 0}}
  %y = df.softmax %x : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %p: tensor<f32>, %k: !df.key) {
  // expected-error @below {{axis 2 is outside a tensor of rank 1}}
  %y:2 = df.dropout %x, %p, %k site 0 axes [2] : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %k: !df.key) {
  %p = df.constant dense<1.5> : tensor<f32>
  // expected-error @below {{the ratio must be in [0, 1), but is 1.5}}
  %y:2 = df.dropout %x, %p, %k site 0 : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @below {{body must yield the types of the results}}
  %y = df.fused(%x) : (tensor<4xf32>) -> tensor<5xf32> {
  ^bb0(%a: tensor<4xf32>):
    df.yield %a : tensor<4xf32>
  }
  return
}

// -----

func.func @f() {
  // expected-error @below {{launches @nothing, which is not defined}}
  df.launch @nothing() into [] {checks = [], nodes = ""} : () -> ()
  return
}

// -----

func.func @scan_that_changes_its_carried_type(%start: tensor<f32>, %xs: tensor<3x2xf32>) {
  // expected-error @+1 {{with the carried values first}}
  %ys = df.scan(%start, %xs) carried 1 : (tensor<f32>, tensor<3x2xf32>) -> tensor<3x2xf32> {
  ^bb0(%h: tensor<f32>, %x: tensor<2xf32>):
    df.yield %x : tensor<2xf32>
  }
  return
}

// -----

func.func @recursion(%xs: tensor<3xf32>) {
  // expected-error @+1 {{calls @recursion, which is not defined before it}}
  %ys = df.outlined_scan @recursion(%xs) carried 0 shared 0 : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @scatter(%rows: tensor<8x4xf32>, %ids: tensor<7xi64>, %base: tensor<9x4xf32>) {
  // expected-error @+1 {{updates must have shape [7, 4], but has [8, 4]}}
  %table = df.scatter add %rows into %base[%ids] axis 0
      : (tensor<8x4xf32>, tensor<9x4xf32>, tensor<7xi64>) -> tensor<9x4xf32>
  return
}

// -----

func.func @pool_gradient(%dy: tensor<1x2x3xf32>) {
  // expected-error @+1 {{takes an argmax for 'max'}}
  %dx = df.pool_gradient max %dy <size [2] stride [2] dilation [1] low [0] high [0]>
      : (tensor<1x2x3xf32>) -> tensor<1x4x3xf32>
  return
}

// -----

// expected-error @+1 {{[1, 1] is not a permutation of its axes}}
df.variable parameter "w" axes [1, 1] = dense<0.0> : tensor<2x2xf32>

// -----

func.func @bitcast(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs types of one width, but has float32 and int64}}
  %y = df.bitcast %x : tensor<4xf32> -> tensor<4xi64>
  return
}

// -----

func.func @cumulate(%x: tensor<4xf32>) {
  // expected-error @+1 {{takes only a sum or a product}}
  %y = df.cumulate max %x axis 0 : tensor<4xf32>
  return
}

// -----

func.func @sort(%x: tensor<4xf32>) {
  // expected-error @+1 {{must give at most 4 indices, as i64}}
  %y = df.sort %x : tensor<4xf32> -> tensor<5xi64>
  return
}

// -----

func.func @narrow(%x: tensor<4xi4>) {
  // expected-error @+1 {{'add' does not take int4}}
  %y = df.binary add %x, %x : tensor<4xi4>
  return
}

// -----

func.func @shift(%x: tensor<4xi8>) {
  // expected-error @+1 {{'shift_left' does not take int8}}
  %y = df.binary shift_left %x, %x : tensor<4xi8>
  return
}

// -----

func.func @f(%x: tensor<1x8x8x3xf32>) {
  // expected-error @below {{the tiles must have shape [1, 4, 4, 4, 3]}}
  %v = df.winograd_input %x by dense<1.0> : tensor<2x2xf64> stride 2 low [0, 0]
      : tensor<1x8x8x3xf32> -> tensor<1x4x4x9x3xf32>
  return
}

// -----

func.func @f(%v: tensor<1x4x4x4x3xf32>, %x: tensor<1x9x8x3xf32>, %w: tensor<1x1x3x8xf32>) {
  // expected-error @below {{the tiles must have shape [1, 5, 4, 4, 3]}}
  %y = df.winograd_output %v by dense<1.0> : tensor<2x2xf64> or %x, %w low [0, 0]
      : (tensor<1x4x4x4x3xf32>, tensor<1x9x8x3xf32>, tensor<1x1x3x8xf32>) -> tensor<1x9x8x3xf32>
  return
}

// -----

func.func @f(%v: tensor<1x4x4x16x8xf32>, %x: tensor<1x8x8x3xf32>, %w: tensor<9x1x4x8xf32>) {
  // expected-error @below {{the taps must have shape [9, 1, 3, 8]}}
  %y = df.winograd_output %v by dense<1.0> : tensor<2x4xf64> or %x, %w low [1, 1]
      : (tensor<1x4x4x16x8xf32>, tensor<1x8x8x3xf32>, tensor<9x1x4x8xf32>) -> tensor<1x8x8x8xf32>
  return
}

// -----

func.func @f(%v: tensor<3x1x1x16x8xf32>, %x: tensor<1x8x8x3xf32>) {
  // expected-error @below {{the gradient must have shape [1, 8, 8, 8]}}
  %y = df.winograd_output %v by dense<1.0> : tensor<3x4xf64> or filter_gradient %x, %x low [1, 1]
      : (tensor<3x1x1x16x8xf32>, tensor<1x8x8x3xf32>, tensor<1x8x8x3xf32>) -> tensor<3x3x3x8xf32>
  return
}

// -----

func.func @f(%x: tensor<1x8x8x3xf32>, %w: tensor<16x1x3x8xf32>) {
  // expected-error @below {{needs a forward matrix of 4 by 4}}
  %y = df.winograd_conv %x, %w by dense<1.0> : tensor<4x3xf64> and dense<1.0> : tensor<2x4xf64>
      or %w low [1, 1]
      : (tensor<1x8x8x3xf32>, tensor<16x1x3x8xf32>, tensor<16x1x3x8xf32>) -> tensor<1x8x8x8xf32>
  return
}
