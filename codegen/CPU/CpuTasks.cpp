#include "codegen/CPU/CpuTasks.h"

#include "codegen/Host/CallKernel.h"

namespace dropforge {

void buildCpuTasks(ArrayRef<func::FuncOp> kernels, size_t symbolCount) {
  for (func::FuncOp kernel : kernels) {
    auto builder = ImplicitLocOpBuilder::atBlockEnd(kernel.getLoc(), kernel->getBlock());
    Type pointer = builder.getType<LLVM::LLVMPointerType>(), i64 = builder.getI64Type();
    auto task = func::FuncOp::create(builder, getTaskName(kernel.getName()),
                                     builder.getFunctionType({pointer, pointer, i64, pointer}, {}));
    builder.setInsertionPointToStart(task.addEntryBlock());
    // A `DfTask` takes (symbols, buffers, task, fault), and a kernel (task, fault, symbols...,
    // buffers...).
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

} // namespace dropforge
