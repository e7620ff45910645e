// The stages from a planned graph to the LLVM dialect.

include "mlir/Pass/PassBase.td"

def SetTarget : Pass<"df-set-target", "::mlir::ModuleOp"> {
  let summary = "Record the machine that a module is compiled for";
  let description = [{
    The compiler does this itself, between the import and the graph passes. This
    pass is for running the others by hand. With no options it describes this machine.

    Ensures: the module has a `df.target`, in place of any other.
  }];
  let options = [
    Option<"triple", "triple", "std::string", "", "LLVM's name for the platform">,
    Option<"cpu", "cpu", "std::string", "", "LLVM's name for the CPU">,
    Option<"gpu", "gpu", "std::string", "", "LLVM's name for the oldest GPU, to run kernels there">];
  let dependentDialects = ["::dropforge::DropforgeDialect"];
}

def OutlineKernels : Pass<"df-outline-kernels", "::mlir::ModuleOp"> {
  let summary = "Make a function of each fused group";
  let description = [{
    Requires: the memory is planned.

    Ensures: each `df.fused` is a `df.launch` of a private function on tensors.
    Equal groups share one function, so repeated layers are compiled once.
  }];
  let dependentDialects = ["::dropforge::DropforgeDialect", "::mlir::func::FuncDialect"];
}

def GenerateKernels : Pass<"df-generate-kernels", "::mlir::ModuleOp"> {
  let summary = "Turn each kernel into loops";
  let description = [{
    A kernel's leading op picks its schedule: register tiles for products and
    convolutions, windows for pools and depthwise convolutions, rows for softmax,
    LayerNorm and reductions, and otherwise a plain sweep. All other ops are
    computed in registers, where their values are needed. On a GPU a task is a
    warp, and the same schedules give each of its threads one lane.

    Requires: kernels are outlined, and their operands packed.

    Ensures: each kernel is in the `scf`, `vector`, `arith`, `math` and `memref`
    dialects. It takes a task number, a fault record, the symbols, and a flat
    buffer for each input and result. `df.tasks` gives the number of tasks, which
    depends on shapes alone, so results do not depend on the number of threads.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect", "::mlir::gpu::GPUDialect",
    "::mlir::NVVM::NVVMDialect"];
}

def LowerHost : Pass<"df-lower-host", "::mlir::ModuleOp"> {
  let summary = "Replace each entry point with the two functions that the runtime calls";
  let description = [{
    Requires: kernels are generated.

    Ensures: `@plan.main` checks the guards of `@main`, and computes the sizes of
    its outputs and its arena. `@run.main` finds each buffer and launches each
    kernel, in a loop for a `df.outlined_scan`. No `df` op or tensor remains. For a GPU
    the kernels move to a `gpu.module`, each under a `gpu.func` that gives a warp
    its task.
  }];
  let options = [
    Option<"guardPages", "guard-pages", "bool", "false", "Tell the runtime each buffer's size">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::gpu::GPUDialect"];
}

def ExpandMath : Pass<"df-expand-math", "::mlir::ModuleOp"> {
  let summary = "Replace single-precision functions with vector polynomials";
  let description = [{
    Ensures: no `exp`, `log`, `tanh` or `erf` on `f32` remains. In double
    precision they stay, and become calls to the C library.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::vector::VectorDialect"];
}

def LowerGpuOps : Pass<"df-lower-gpu-ops", "::mlir::ModuleOp"> {
  let summary = "Replace the `gpu` dialect's ops with NVVM's";
  let description = [{
    Requires: `--df-expand-math` has run.

    Ensures: a `gpu.module` holds no other op of its dialect. A function that has
    neither an instruction nor a polynomial, such as `sin`, is a call to NVIDIA's
    libdevice, which most models therefore do not need.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect"];
}
