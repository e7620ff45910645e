#include "codegen/Host/CallKernel.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

namespace dropforge {

void callKernel(ImplicitLocOpBuilder &builder, func::FuncOp kernel, SmallVector<Value> arguments) {
  mlir::LLVMTypeConverter converter(builder.getContext());
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, value, 64);
  };
  for (auto [argument, type] : llvm::zip_equal(arguments, kernel.getArgumentTypes())) {
    if (type.isIndex()) {
      argument = arith::IndexCastOp::create(builder, type, argument);
      continue;
    }
    // A kernel computes its own offsets and never reads a memref's size, so that can be 0.
    Value memref =
        mlir::MemRefDescriptor::pack(builder, builder.getLoc(), converter, cast<MemRefType>(type),
                                     {argument, argument, constant(0), constant(0), constant(1)});
    argument = mlir::UnrealizedConversionCastOp::create(builder, type, memref).getResult(0);
  }
  func::CallOp::create(builder, kernel, arguments);
}

} // namespace dropforge
