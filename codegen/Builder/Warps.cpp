// What the threads of one task do together on a GPU. On a CPU a task has one thread.

#include "codegen/Builder/Bits.h"
#include "codegen/Builder/KernelBuilder.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace dropforge {

Value KernelBuilder::getThread() {
  return arith::AndIOp::create(*this, gpu::ThreadIdOp::create(*this, gpu::Dimension::x),
                               emit(target.getThreadsPerTask() - 1));
}

/// A shuffle moves 32 bits.
Value KernelBuilder::exchange(Value vector, int64_t bit) {
  auto shuffle = [&](Value words) {
    Value received =
        gpu::ShuffleOp::create(*this, vector::ExtractOp::create(*this, words, 0), int32_t(bit),
                               int32_t(target.getThreadsPerTask()), gpu::ShuffleMode::XOR)
            .getShuffleResult();
    return Words(*this, spread(received, 1));
  };
  Type type = getElementType(vector), i32 = getI32Type(), i64 = getI64Type();
  Words own(*this, vector);
  if (type.getIntOrFloatBitWidth() < 32)
    return shuffle(own.to<arith::ExtUIOp>(i32)).to<arith::TruncIOp>(type);
  if (type.getIntOrFloatBitWidth() == 32)
    return shuffle(own);
  own = own.to<arith::BitcastOp>(i64);
  auto move = [&](Words half) {
    return shuffle(half.to<arith::TruncIOp>(i32)).to<arith::ExtUIOp>(i64);
  };
  Words low = move(own), high = move(own >> 32);
  return (low | (high << 32)).to<arith::BitcastOp>(type);
}

Value KernelBuilder::combineLanes(Arithmetic math, BinaryKind kind, Value vector) {
  vector = math.combineLanes(kind, vector);
  for (int64_t bit = target.getThreadsPerTask() / 2; bit > 0; bit /= 2)
    vector = math.binary(kind, vector, exchange(vector, bit));
  return vector;
}

void KernelBuilder::once(function_ref<void()> body) {
  if (!target.isGpu())
    return body();
  when(arith::CmpIOp::create(*this, arith::CmpIPredicate::eq, getThread(), emit(0)), body);
}

void KernelBuilder::synchronize() {
  if (target.isGpu())
    NVVM::SyncWarpOp::create(*this, arith::ConstantIntOp::create(*this, -1, 32));
}

} // namespace dropforge
