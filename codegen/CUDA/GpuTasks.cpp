#include "codegen/CUDA/GpuTasks.h"

#include "codegen/Host/CallKernel.h"
#include "dropforge/IR/Target.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace dropforge {

void buildGpuTasks(ModuleOp module, ArrayRef<func::FuncOp> kernels, size_t symbolCount) {
  module->setAttr(mlir::gpu::GPUDialect::getContainerModuleAttrName(),
                  mlir::UnitAttr::get(module.getContext()));
  auto builder = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  Block *device = mlir::gpu::GPUModuleOp::create(builder, "kernels").getBody();
  Type pointer = builder.getType<LLVM::LLVMPointerType>(), i64 = builder.getI64Type();
  for (func::FuncOp kernel : kernels) {
    std::string name = kernel.getName().str();
    kernel.setName(name + "_task");
    kernel->moveBefore(device, device->end());
    // The entry function has the kernel's arguments, with the number of tasks in place of the
    // task's number.
    SmallVector<Type> types = {i64, pointer};
    types.append(symbolCount, i64);
    types.resize(kernel.getNumArguments(), pointer);
    builder.setInsertionPointToEnd(device);
    auto entry = mlir::gpu::GPUFuncOp::create(builder, name, builder.getFunctionType(types, {}));
    entry->setAttr(mlir::gpu::GPUDialect::getKernelFuncAttrName(), builder.getUnitAttr());
    builder.setInsertionPointToStart(&entry.front());

    Value block = mlir::gpu::BlockIdOp::create(builder, mlir::gpu::Dimension::x);
    Value first = arith::MulIOp::create(
        builder, block, mlir::gpu::BlockDimOp::create(builder, mlir::gpu::Dimension::x));
    Value thread = arith::AddIOp::create(
        builder, first, mlir::gpu::ThreadIdOp::create(builder, mlir::gpu::Dimension::x));
    Value warp = arith::DivUIOp::create(
        builder, thread,
        arith::ConstantIndexOp::create(builder, getTarget(module).getThreadsPerTask()));
    SmallVector<Value> arguments(entry.getArguments());
    arguments[0] = arith::IndexCastOp::create(builder, i64, warp);
    // The last block of threads may have more warps than there are tasks left.
    Value hasTask = arith::CmpIOp::create(builder, arith::CmpIPredicate::slt, arguments[0],
                                          entry.getArgument(0));
    scf::IfOp::create(builder, hasTask, [&](OpBuilder &, Location) {
      callKernel(builder, kernel, arguments);
      scf::YieldOp::create(builder);
    });
    mlir::gpu::ReturnOp::create(builder);
  }
}

} // namespace dropforge
