// The passes that turn a graph with a memory plan into the LLVM dialect.

include "mlir/Pass/PassBase.td"

// A pass on the module that may declare statistics.
class CountingPass<string flag> : PassBase<flag, "::dropforge::PassWithStatistics<::mlir::ModuleOp>">;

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

def OutlineKernels : CountingPass<"df-outline-kernels"> {
  let summary = "Make a function of each fused group";
  let description = [{
    Requires: the memory is planned.

    Ensures: each `df.fused` is a `df.launch` of a private function on tensors.
    Equal groups share one function, so repeated layers are compiled once. So do
    groups that differ only in the names of their sizes. Their function has symbols
    of its own, which a `df.bind` sets before each launch.
  }];
  let statistics = [Statistic<"numLaunches", "launches", "Fused groups that became launches">];
  let dependentDialects = ["::dropforge::DropforgeDialect", "::mlir::func::FuncDialect"];
}

def GenerateKernels : CountingPass<"df-generate-kernels"> {
  let summary = "Turn each kernel into loops";
  let description = [{
    The schedule of a kernel's leading op writes its loops: a blocked GEMM for a
    matmul or a convolution, a sliding window for a pool, passes over each row for
    softmax, and so on. A kernel with no leading op is a loop over its results. All
    other ops are computed in registers, where their values are needed. On a CPU a
    task is a thread that works on vectors. On a GPU it is a block of threads.

    Requires: kernels are outlined, and their operands packed.

    Ensures: each kernel is in the `scf`, `vector`, `arith`, `math` and `memref`
    dialects. It takes a task's number, a record for failed element checks, the
    symbols, and a flat buffer for each input and result. `df.tasks` gives the number
    of tasks. That depends only on the shapes and the target, so results do not depend
    on the number of threads.
  }];
  let statistics = [Statistic<"numKernels", "kernels", "Distinct kernels generated">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect", "::mlir::gpu::GPUDialect",
    "::mlir::NVVM::NVVMDialect"];
}

def LowerHost : Pass<"df-lower-host", "::mlir::ModuleOp"> {
  let summary = "Replace each entry point with the two functions that the runtime calls";
  let description = [{
    Requires: kernels are generated.

    Ensures: `@plan.main` evaluates the shape checks of `@main`, and computes the
    sizes of its outputs and its arena. `@run.main` computes each buffer's address
    and launches each kernel, inside a loop for a `df.outlined_scan` or a
    `df.outlined_while`. No `df` op or tensor remains. For a GPU the kernels move to a
    `gpu.module`, each under a `gpu.func` that gives a warp its task.
  }];
  let options = [
    Option<"guardPages", "guard-pages", "bool", "false", 
           "Tell the runtime each buffer's size, so that it can put guard pages around it">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::gpu::GPUDialect"];
}

def ExpandMath : Pass<"df-expand-math"> {
  let summary = "Replace the C library's functions with formulas on vectors";
  let description = [{
    Ensures: no `exp`, `log`, `tanh` or `erf` on `f32` remains. On a CPU, neither does any
    other function of `f32`, nor `exp`, `log`, `tanh`, `sin`, `cos` or `tan` of `f64`. The C
    library is called only in a branch for rare arguments, such as an angle above 2^24 or a negative
    base. Conversions of `f16` become integer arithmetic, unless the target is a CPU with
    instructions for them.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::scf::SCFDialect",
                           "::mlir::vector::VectorDialect"];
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
