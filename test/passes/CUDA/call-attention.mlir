// RUN: dropforge-opt %s --df-set-target=gpu=sm_80 --df-call-attention --verify-diagnostics \
// RUN:   | FileCheck %s
// RUN: dropforge-opt %s --df-set-target=gpu=sm_75 --df-call-attention 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OLD --implicit-check-not=cudnn_attention

// OLD: cuDNN's needs sm_80, and the module is for sm_75

!half = tensor<2x?x4x8xf16, #df.dims<2, n, 4, 8>>
!wide = tensor<2x?x4x8xf32, #df.dims<2, n, 4, 8>>
!statistics = tensor<2x?x4x2xf32, #df.dims<2, n, 4, 2>>
!scores = tensor<2x4x?x?xf32, #df.dims<2, 4, n, n>>
!indices = tensor<2x4x?x?xi64, #df.dims<2, 4, n, n>>
!mask = tensor<2x4x?x?xi1, #df.dims<2, 4, n, n>>
!padding = tensor<2x1x1x?xf32, #df.dims<2, 1, 1, n>>
!cache = tensor<2x?x4x8xf16, #df.dims<2, n + past, 4, 8>>
!past = tensor<2x?x4x8xf32, #df.dims<2, n + past, 4, 8>>
!moved = tensor<2x4x?x8xf16, #df.dims<2, 4, n, 8>>

module attributes {df.remarks} {

// CHECK-LABEL: func @transposed
// CHECK-NEXT:    df.cudnn_attention %arg0 view [0, 32*n, 8, 8*n], {{.*}} sizes [2, n, n, 4, 4, 8, 8]
func.func @transposed(%x: !moved) -> !wide {
  %t = df.transpose %x [0, 2, 1, 3] : !moved -> !half
  %q = df.cast %t : !half -> !wide
  %y:2 = df.attention %q, %q, %q scale 0.5 : (!wide, !wide, !wide) -> (!wide, !statistics)
  return %y#0 : !wide
}

// CHECK-LABEL: func @causal
// CHECK-NEXT:    df.cudnn_attention {{.*}} scale 5.000000e-01 {causal} :
func.func @causal(%x: !half) -> !wide {
  %q = df.cast %x : !half -> !wide
  %row = df.iota axis 2 : !indices
  %column = df.iota axis 3 : !indices
  %mask = df.compare le %column, %row : !indices
  %none = df.constant dense<0.0> : tensor<f32>
  %zero = df.broadcast %none : tensor<f32> -> !scores
  %low = df.constant dense<0xFF800000> : tensor<f32>
  %fill = df.broadcast %low : tensor<f32> -> !scores
  %bias = df.select %mask, %zero, %fill : !scores
  %y:2 = df.attention %q, %q, %q scale 0.5 mask %mask bias %bias
      : (!wide, !wide, !wide, !mask, !scores) -> (!wide, !statistics)
  return %y#0 : !wide
}

// The first row sees no key, and so is filled afterwards.
// CHECK-LABEL: func @no_diagonal
// CHECK:         df.cudnn_attention {{.*}} bias %{{[0-9]+}} : {{.*}} #df.dims<1, 1, n, n>>)
// CHECK:         df.select
func.func @no_diagonal(%x: !half) -> !wide {
  %q = df.cast %x : !half -> !wide
  %row = df.iota axis 2 : !indices
  %column = df.iota axis 3 : !indices
  %mask = df.compare lt %column, %row : !indices
  %none = df.constant dense<0.0> : tensor<f32>
  %zero = df.broadcast %none : tensor<f32> -> !scores
  %low = df.constant dense<0xFF800000> : tensor<f32>
  %fill = df.broadcast %low : tensor<f32> -> !scores
  %bias = df.select %mask, %zero, %fill : !scores
  %y:2 = df.attention %q, %q, %q scale 0.5 mask %mask bias %bias
      : (!wide, !wide, !wide, !mask, !scores) -> (!wide, !statistics)
  return %y#0 : !wide
}

// CHECK-LABEL: func @small_fill
// CHECK:         df.attention
func.func @small_fill(%x: !half) -> !wide {
  %q = df.cast %x : !half -> !wide
  %row = df.iota axis 2 : !indices
  %column = df.iota axis 3 : !indices
  %mask = df.compare le %column, %row : !indices
  %none = df.constant dense<0.0> : tensor<f32>
  %zero = df.broadcast %none : tensor<f32> -> !scores
  %low = df.constant dense<-100.0> : tensor<f32>
  %fill = df.broadcast %low : tensor<f32> -> !scores
  %bias = df.select %mask, %zero, %fill : !scores
  // expected-remark @+1 {{its mask gives the hidden scores a value that may matter}}
  %y:2 = df.attention %q, %q, %q scale 0.5 mask %mask bias %bias
      : (!wide, !wide, !wide, !mask, !scores) -> (!wide, !statistics)
  return %y#0 : !wide
}

// CHECK-LABEL: func @padding
// CHECK:         df.reduce max %arg1
// CHECK:         df.cudnn_attention {{.*}} bias {{.*}} #df.dims<2, 1, 1, n>>)
func.func @padding(%x: !half, %row: !padding) -> !wide {
  %q = df.cast %x : !half -> !wide
  %bias = df.broadcast %row : !padding -> !scores
  %y:2 = df.attention %q, %q, %q scale 0.5 bias %bias
      : (!wide, !wide, !wide, !scores) -> (!wide, !statistics)
  return %y#0 : !wide
}

// CHECK-LABEL: func @dropout
// CHECK:         df.random %arg1 site 3 : tensor<2xf32>
// CHECK:         df.cudnn_attention {{.*}} seed %{{.*}} ratio 2.5
func.func @dropout(%x: !half, %key: !df.key) -> !wide {
  %q = df.cast %x : !half -> !wide
  %one = df.constant dense<1.0> : tensor<f32>
  %ones = df.broadcast %one : tensor<f32> -> !scores
  %ratio = df.constant dense<0.25> : tensor<f32>
  %factors:2 = df.dropout %ones, %ratio, %key site 3 : !scores
  %y:2 = df.attention %q, %q, %q scale 0.5 factors %factors#0
      : (!wide, !wide, !wide, !scores) -> (!wide, !statistics)
  return %y#0 : !wide
}

// CHECK-LABEL: func @other_factors
func.func @other_factors(%x: !half, %factors: !scores) -> !wide {
  %q = df.cast %x : !half -> !wide
  // expected-remark @+1 {{a dropout or a mask that cuDNN does not draw}}
  %y:2 = df.attention %q, %q, %q scale 0.5 factors %factors
      : (!wide, !wide, !wide, !scores) -> (!wide, !statistics)
  return %y#0 : !wide
}

// CHECK-LABEL: func @soft_cap
func.func @soft_cap(%x: !half) -> !wide {
  %q = df.cast %x : !half -> !wide
  // expected-remark @+1 {{it has a soft cap}}
  %y:2 = df.attention %q, %q, %q scale 0.5 softcap 30.0
      : (!wide, !wide, !wide) -> (!wide, !statistics)
  return %y#0 : !wide
}

// CHECK-LABEL: func @decoder
func.func @decoder(%x: !half, %cache: !cache) -> !wide {
  %q = df.cast %x : !half -> !wide
  %k = df.cast %cache : !cache -> !past
  // expected-remark @+1 {{its keys may have a past that grows}}
  %y:2 = df.attention %q, %k, %k scale 0.5
      : (!wide, !past, !past) -> (!wide, !statistics)
  return %y#0 : !wide
}

// CHECK-LABEL: func @float32
// CHECK-NEXT:    df.attention
func.func @float32(%q: !wide) -> !wide {
  // expected-remark @+1 {{are not all in half precision}}
  %y:2 = df.attention %q, %q, %q scale 0.5 : (!wide, !wide, !wide) -> (!wide, !statistics)
  return %y#0 : !wide
}

}
