// RUN: dropforge-opt %s --df-expand-math | FileCheck %s
// RUN: dropforge-opt %s --df-set-target='triple=x86_64-linux-gnu cpu=haswell' --df-expand-math | FileCheck %s --check-prefix=KEPT
// RUN: dropforge-opt %s --df-set-target='triple=aarch64-linux-gnu cpu=generic' --df-expand-math | FileCheck %s --check-prefix=KEPT
// RUN: dropforge-opt %s --df-set-target='triple=x86_64-linux-gnu cpu=x86-64' --df-expand-math | FileCheck %s --check-prefix=EXPANDED
// RUN: dropforge-opt %s --df-set-target=gpu=sm_90 --df-expand-math | FileCheck %s --check-prefix=KEPT

// CHECK-LABEL: func @single
// CHECK-NOT:     math.{{exp|log|tanh|erf|fma}}
// CHECK:         vector.fma
// CHECK-NOT:     math.{{exp|log|tanh|erf|fma}}
func.func @single(%x: vector<8xf32>) -> vector<8xf32> {
  %a = math.exp %x : vector<8xf32>
  %b = math.log %a : vector<8xf32>
  %c = math.tanh %b : vector<8xf32>
  %d = math.erf %c : vector<8xf32>
  return %d : vector<8xf32>
}

// The inverse functions of double precision are left for the C library.
// CHECK-LABEL: func @double
// CHECK-NOT:     math.exp
// CHECK:         math.atan
func.func @double(%x: vector<4xf64>) -> vector<4xf64> {
  %a = math.exp %x : vector<4xf64>
  %b = math.atan %a : vector<4xf64>
  return %b : vector<4xf64>
}

// Conversions of float16 stay only on a CPU that has instructions for them.
// KEPT-LABEL:     func @halves
// KEPT:             arith.extf
// KEPT:             arith.truncf
// EXPANDED-LABEL: func @halves
// EXPANDED-NOT:     f16
// EXPANDED:         math.tan
// EXPANDED-NOT:     f16
func.func @halves(%stored: vector<8xi16>) -> vector<8xi16> {
  %half = arith.bitcast %stored : vector<8xi16> to vector<8xf16>
  %x = arith.extf %half : vector<8xf16> to vector<8xf32>
  %y = math.tan %x : vector<8xf32>
  %rounded = arith.truncf %y : vector<8xf32> to vector<8xf16>
  %bits = arith.bitcast %rounded : vector<8xf16> to vector<8xi16>
  return %bits : vector<8xi16>
}

// CHECK-LABEL: func @sine
// CHECK-NOT:     math.sin
// CHECK:         vector.fma {{.*}} : vector<8xf64>
// CHECK:         scf.if
// CHECK:         } else {
// CHECK-NEXT:      math.sin
func.func @sine(%x: vector<8xf32>) -> vector<8xf32> {
  %y = math.sin %x : vector<8xf32>
  return %y : vector<8xf32>
}
