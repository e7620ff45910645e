// RUN: dropforge-opt %s --df-expand-math | FileCheck %s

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

// Double precision, and functions with no polynomial here, are left for the C library.
// CHECK-LABEL: func @untouched
// CHECK-NEXT:    math.exp
// CHECK-NEXT:    math.log
// CHECK-NEXT:    math.sin
func.func @untouched(%x: vector<4xf64>, %y: vector<8xf32>) -> (vector<4xf64>, vector<8xf32>) {
  %a = math.exp %x : vector<4xf64>
  %b = math.log %a : vector<4xf64>
  %c = math.sin %y : vector<8xf32>
  return %b, %c : vector<4xf64>, vector<8xf32>
}
