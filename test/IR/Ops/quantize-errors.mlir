// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4xf32>, %s: tensor<f32>, %z: tensor<i8>) {
  // expected-error @below {{needs a scale of its input's type, and a zero point of its result's}}
  %y = df.quantize %x, %s, %z : (tensor<4xf32>, tensor<f32>, tensor<i8>) -> tensor<4xui8>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %s: tensor<f32>, %z: tensor<i32>) {
  // expected-error @below {{must give integers of up to 16 bits, but gives int32}}
  %y = df.quantize %x, %s, %z : (tensor<4xf32>, tensor<f32>, tensor<i32>) -> tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<4xi8>, %s: tensor<f32>, %z: tensor<i8>) {
  // expected-error @below {{must give floats, but gives int32}}
  %y = df.dequantize %x, %s, %z : (tensor<4xi8>, tensor<f32>, tensor<i8>) -> tensor<4xi32>
  return
}

// -----

func.func @f(%x: tensor<2x4xi8>, %s: tensor<4xf32>, %z: tensor<i8>) {
  // expected-error @below {{a scale or zero point of shape [4] does not fit [2, 4]}}
  %y = df.dequantize %x, %s, %z : (tensor<2x4xi8>, tensor<4xf32>, tensor<i8>) -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%x: tensor<33x4xi8>, %s: tensor<2x4xf32>, %z: tensor<i8>) {
  // expected-error @below {{a scale or zero point of shape [2, 4] does not fit [3, 4]}}
  %y = df.dequantize %x, %s, %z block 16 axis 0
      : (tensor<33x4xi8>, tensor<2x4xf32>, tensor<i8>) -> tensor<33x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf16>, %z: tensor<4xi8>) {
  // expected-error @below {{takes only float32, but has float16}}
  %y = df.round_saturate %x, %z : tensor<4xf16> -> tensor<4xi8>
  return
}

// -----

func.func @f(%x: tensor<40xf32>) {
  // expected-error @below {{needs whole blocks of float32, codes of int8, and scales of float32}}
  %y:3 = df.quantize_blocks %x block 16 : tensor<40xf32> -> tensor<40xi8>, tensor<2xf32>
  return
}
