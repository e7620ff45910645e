// DEFINE: %{kernels} = --df-inference-pipeline --df-outline-kernels --df-generate-kernels
// RUN: dropforge-opt %s %{kernels} --df-lower-host | FileCheck %s --check-prefix=HOST --implicit-check-not='tensor<'
// RUN: dropforge-opt %s %{kernels} --df-expand-math | FileCheck %s --check-prefix=MATH
// RUN: dropforge-opt %s %{kernels} --df-lower-host --df-lower-to-llvm \
// RUN:   | FileCheck %s --check-prefix=DIALECT --implicit-check-not='{{ (arith|vector|scf|memref|func|builtin)\.}}'
// RUN: dropforge-compile %s --emit=llvm | FileCheck %s --check-prefix=LLVM
// RUN: not dropforge-opt %s --df-lower-host 2>&1 | FileCheck %s --check-prefix=UNPLANNED
// RUN: not dropforge-opt %s --df-inference-pipeline --df-lower-host 2>&1 | FileCheck %s --check-prefix=EARLY

// HOST-LABEL: func @exp_cast_0.task(%arg0: !llvm.ptr, %arg1: !llvm.ptr, %arg2: i64, %arg3: !llvm.ptr)
// HOST:         call @exp_cast_0(
// HOST-LABEL: func @plan.main(
// HOST:         arith.constant 512 : i
// HOST:         arith.cmpi sle
// HOST-LABEL: func @run.main(
// HOST:         constant @exp_cast_0.task
// HOST:         llvm.call

// MATH-NOT: math.exp {{.*}}xf32>
// MATH:     vector.fma
// MATH:     math.exp {{.*}}xf64>
// MATH-NOT: math.exp {{.*}}xf32>

// DIALECT: llvm.func @run.main(

// LLVM: @dropforge_weights = external hidden constant
// LLVM: @dropforge_module = {{.*}}constant
// LLVM: section ".note.dropforge"
// LLVM: define hidden void @exp_cast_0.task(
// LLVM: @llvm.fmuladd.v

// UNPLANNED: the memory is not planned; run --df-plan-memory first
// EARLY: 'df.fused' op is not a launch of a generated kernel

module attributes {df.mode = #df.mode<inference>} {
  func.func @main(%x: tensor<?xf32, #df.dims<n>>) -> tensor<?xf64, #df.dims<n>> {
    df.require n le 512, "too long"
    %a = df.unary exp %x : tensor<?xf32, #df.dims<n>>
    %b = df.cast %a : tensor<?xf32, #df.dims<n>> -> tensor<?xf64, #df.dims<n>>
    %y = df.unary exp %b : tensor<?xf64, #df.dims<n>>
    return %y : tensor<?xf64, #df.dims<n>>
  }
}
