// RUN: dropforge-opt %s | dropforge-opt | FileCheck %s
// RUN: dropforge-opt %s --mlir-print-op-generic | dropforge-opt | FileCheck %s

// CHECK-LABEL: func @dimensions_are_canonical
func.func @dimensions_are_canonical() {
  // CHECK: df.dim [a*b + 2*a, 0, -a - 1, "odd name", "min"]
  %0 = df.dim [a + b*a + a, a*b - b*a, -1 - a, "odd name", "min"] : tensor<5xi64>
  // CHECK: df.dim [12, a, floordiv(a + 1, 2) + 3, floordiv(a + 3, 4)]
  %1 = df.dim [floordiv(768*a*b, 64*b*a), floordiv(a*b + a*c, b + c), floordiv(a + 7, 2),
               floordiv(floordiv(a + 1, 2) + 1, 2)] : tensor<4xi64>
  // CHECK: df.dim [a, a + 1, min(a, 512), min(a, 512), -2]
  %2 = df.dim [min(a, a + b), max(a + 1, 1), min(512, a), min(min(a, 512), a),
               floordiv(-3, 2)] : tensor<5xi64>
  // CHECK: df.require 2*seq le 512, "too long"
  df.require seq + seq le 512, "too long"
  return
}
