#include "codegen/Host/Tasks.h"

#include "dropforge/IR/Target.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace dropforge {

/// The `arguments` are the kernel's own, as `i64`s and pointers.
static void callKernel(ImplicitLocOpBuilder &builder, func::FuncOp kernel,
                       SmallVector<Value> arguments) {
  LLVMTypeConverter converter(builder.getContext());
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, value, 64);
  };
  for (auto [argument, type] : llvm::zip_equal(arguments, kernel.getArgumentTypes())) {
    if (type.isIndex()) {
      argument = arith::IndexCastOp::create(builder, type, argument);
      continue;
    }
    // Kernels compute their own offsets, so the size that the descriptor gives is never read.
    Value descriptor =
        MemRefDescriptor::pack(builder, builder.getLoc(), converter, cast<MemRefType>(type),
                               {argument, argument, constant(0), constant(0), constant(1)});
    argument = UnrealizedConversionCastOp::create(builder, type, descriptor).getResult(0);
  }
  func::CallOp::create(builder, kernel, arguments);
}

void buildCpuTasks(ArrayRef<func::FuncOp> kernels, size_t symbolCount) {
  for (func::FuncOp kernel : kernels) {
    auto builder = ImplicitLocOpBuilder::atBlockEnd(kernel.getLoc(), kernel->getBlock());
    Type pointer = builder.getType<LLVM::LLVMPointerType>(), i64 = builder.getI64Type();
    auto task = func::FuncOp::create(builder, getTaskName(kernel.getName()),
                                     builder.getFunctionType({pointer, pointer, i64, pointer}, {}));
    builder.setInsertionPointToStart(task.addEntryBlock());
    SmallVector<Value> arguments = {task.getArgument(2), task.getArgument(3)};
    auto unpack = [&](Value list, Type type, size_t count) {
      for (int32_t position : llvm::seq(int32_t(count)))
        arguments.push_back(LLVM::LoadOp::create(
            builder, type,
            LLVM::GEPOp::create(builder, pointer, type, list, ArrayRef<LLVM::GEPArg>(position))));
    };
    unpack(task.getArgument(0), i64, symbolCount);
    unpack(task.getArgument(1), pointer, kernel.getNumArguments() - arguments.size());
    callKernel(builder, kernel, arguments);
    func::ReturnOp::create(builder);
  }
}

void buildGpuTasks(ModuleOp module, ArrayRef<func::FuncOp> kernels, size_t symbolCount) {
  module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                  UnitAttr::get(module.getContext()));
  auto builder = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  Block *device = gpu::GPUModuleOp::create(builder, "kernels").getBody();
  Type pointer = builder.getType<LLVM::LLVMPointerType>(), i64 = builder.getI64Type();
  for (func::FuncOp kernel : kernels) {
    std::string name = kernel.getName().str();
    kernel.setName(name + "_task");
    kernel->moveBefore(device, device->end());
    // The number of tasks stands in the place of the task's own.
    SmallVector<Type> types = {i64, pointer};
    types.append(symbolCount, i64);
    types.resize(kernel.getNumArguments(), pointer);
    builder.setInsertionPointToEnd(device);
    auto entry = gpu::GPUFuncOp::create(builder, name, builder.getFunctionType(types, {}));
    entry->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), builder.getUnitAttr());
    builder.setInsertionPointToStart(&entry.front());

    Value block = gpu::BlockIdOp::create(builder, gpu::Dimension::x);
    Value first =
        arith::MulIOp::create(builder, block, gpu::BlockDimOp::create(builder, gpu::Dimension::x));
    Value thread =
        arith::AddIOp::create(builder, first, gpu::ThreadIdOp::create(builder, gpu::Dimension::x));
    Value warp = arith::DivUIOp::create(
        builder, thread,
        arith::ConstantIndexOp::create(builder, getTarget(module).getThreadsPerTask()));
    SmallVector<Value> arguments(entry.getArguments());
    arguments[0] = arith::IndexCastOp::create(builder, i64, warp);
    Value hasTask = arith::CmpIOp::create(builder, arith::CmpIPredicate::slt, arguments[0],
                                          entry.getArgument(0));
    scf::IfOp::create(builder, hasTask, [&](OpBuilder &, Location) {
      callKernel(builder, kernel, arguments);
      scf::YieldOp::create(builder);
    });
    gpu::ReturnOp::create(builder);
  }
}

} // namespace dropforge
