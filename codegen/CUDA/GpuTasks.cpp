#include "codegen/CUDA/GpuTasks.h"

#include "codegen/Host/CallKernel.h"
#include "codegen/KernelInfo.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace dropforge {

void buildGpuTasks(ModuleOp module, ArrayRef<func::FuncOp> kernels, size_t symbolCount) {
  module->setAttr(mlir::gpu::GPUDialect::getContainerModuleAttrName(),
                  mlir::UnitAttr::get(module.getContext()));
  auto builder = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  Block *device = mlir::gpu::GPUModuleOp::create(builder, "kernels").getBody();
  Type pointer = builder.getType<LLVM::LLVMPointerType>(), i64 = builder.getI64Type();
  // These are the kernels' buffers in shared memory.
  for (memref::GlobalOp global : llvm::make_early_inc_range(module.getOps<memref::GlobalOp>()))
    global->moveBefore(device, device->end());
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
    // The driver's compiler then leaves each thread no more registers than such a block can have.
    auto threads = cast<mlir::IntegerAttr>(kernel->removeAttr(blockThreadsAttrName));
    entry.setKnownBlockSize(ArrayRef<int32_t>{int32_t(threads.getInt()), 1, 1});
    StringRef fewestBlocks = mlir::NVVM::NVVMDialect::getMinctasmAttrName();
    if (Attribute count = kernel->removeAttr(fewestBlocks))
      entry->setAttr(fewestBlocks, count);
    builder.setInsertionPointToStart(&entry.front());

    SmallVector<Value> arguments(entry.getArguments());
    arguments[0] = arith::IndexCastOp::create(
        builder, i64, mlir::gpu::BlockIdOp::create(builder, mlir::gpu::Dimension::x));
    callKernel(builder, kernel, arguments);
    mlir::gpu::ReturnOp::create(builder);
  }
}

} // namespace dropforge
