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

// expected-error @below {{a window's sizes, strides and dilations must be positive 32-bit integers, but one is 0}}
module attributes {test.w = #df.window<size [0] stride [1] dilation [1] low [0] high [0]>} {}

// -----

// expected-error @below {{a window's padding must not be negative, but is -1}}
module attributes {test.w = #df.window<size [1] stride [1] dilation [1] low [-1] high [0]>} {}

// -----

// expected-error @below {{a window needs one size, stride, dilation and padding for each axis}}
module attributes {test.w = #df.window<size [1, 1] stride [1] dilation [1] low [0] high [0]>} {}

// -----

// expected-error @below {{a target needs at least 8 vector registers, of a power of two of at least 8 bytes, but has 16 of 24}}
module attributes {df.target = #df.target<vector_bytes = 24>} {}

// -----

// expected-error @below {{a target's caches need at least 4096 bytes, but one has 512}}
module attributes {df.target = #df.target<l2_bytes = 512>} {}

// -----

// expected-error @below {{"df.target" must be a #df.target}}
module attributes {df.target = "avx2"} {}

// -----

// expected-error @below {{a target cannot multiply bytes with 'fma'}}
module attributes {df.target = #df.target<byte_dot = fma>} {}

// -----

// expected-error @below {{a microkernel with 'i16x2' cannot read weights of 4 bits}}
module attributes {test.k = #df.microkernel<i16x2, bits = 4>} {}

// -----

// expected-error @below {{a microkernel with 'u8i8x4' cannot read weights of 3 bits}}
module attributes {test.k = #df.microkernel<u8i8x4, bits = 3>} {}

// -----

// expected-error @below {{a microkernel with 'u8i8x4' cannot chain 2 steps}}
module attributes {test.k = #df.microkernel<u8i8x4, chain = 2>} {}

// -----

// expected-error @below {{a microkernel with 'u8i8x2' cannot chain 3 steps}}
module attributes {test.k = #df.microkernel<u8i8x2, chain = 3>} {}
