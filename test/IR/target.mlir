// RUN: dropforge-opt %s --split-input-file | dropforge-opt --split-input-file | FileCheck %s

// CHECK: #df.target<cpu = "znver4", features = "+avx2,+fma", vector_bytes = 64, l2_bytes = 1048576>
module attributes {df.target = #df.target<l2_bytes = 1048576, cpu = "znver4", vector_bytes = 64,
                                          features = "+avx2,+fma", vector_registers = 16>} {}

// -----

// CHECK: #df.target<gpu = <architecture = "sm_90">>
module attributes {df.target = #df.target<gpu = <architecture = "sm_90">>} {}

// -----

// CHECK: #df.target<byte_dot = u8i8x4, bfloat16_dot = true>
module attributes {df.target = #df.target<bfloat16_dot = true, byte_dot = u8i8x4>} {}
