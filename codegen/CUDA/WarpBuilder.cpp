#include "codegen/CUDA/WarpBuilder.h"

#include "codegen/Builder/Bits.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace dropforge {

Values WarpBuilder::loopVectorsCarrying(const Dim &size, int64_t, ValueRange initial,
                                        function_ref<Values(Dim, const Lanes &, ValueRange)> body) {
  auto buildBody = [&](OpBuilder &, Location, Value position, ValueRange carried) {
    scf::YieldOp::create(*this, body(bind(position, size), Lanes(), carried));
  };
  Value first = getThread(), end = emit(size);
  return scf::ForOp::create(*this, first, end, emit(target.getThreadsPerTask()), initial, buildBody)
      .getResults();
}

Value WarpBuilder::combineLanes(Arithmetic math, BinaryKind kind, Value vector) {
  vector = math.combineLanes(kind, vector);
  for (int64_t bit = target.getThreadsPerTask() / 2; bit > 0; bit /= 2)
    vector = math.binary(kind, vector, shuffleXor(vector, bit));
  return vector;
}

void WarpBuilder::inOneThread(function_ref<void()> body) {
  when(arith::CmpIOp::create(*this, arith::CmpIPredicate::eq, getThread(), emit(0)), body);
}

void WarpBuilder::synchronize() {
  mlir::NVVM::SyncWarpOp::create(*this, /*mask=*/arith::ConstantIntOp::create(*this, -1, 32));
}

void WarpBuilder::distributePixels(ArrayRef<Dim> image, int64_t,
                                   function_ref<void(ArrayRef<Dim>)> body) {
  ArrayRef<Dim> pixels = image.drop_back();
  distribute(product(pixels), 1, [&](const Dim &pixel) { body(unravel(pixel, pixels)); });
}

Value WarpBuilder::getThread() {
  return arith::AndIOp::create(*this, mlir::gpu::ThreadIdOp::create(*this, mlir::gpu::Dimension::x),
                               emit(target.getThreadsPerTask() - 1));
}

Value WarpBuilder::shuffleXor(Value vector, int64_t bit) {
  // The instruction moves 32 bits, so a narrower element is extended, and a wider one goes in two
  // halves.
  auto shuffle = [&](Value word) {
    Value received = mlir::gpu::ShuffleOp::create(*this, vector::ExtractOp::create(*this, word, 0),
                                                  int32_t(bit), int32_t(target.getThreadsPerTask()),
                                                  mlir::gpu::ShuffleMode::XOR)
                         .getShuffleResult();
    return Bits(*this, broadcast(received, 1));
  };
  Type type = getElementType(vector), i32 = getI32Type(), i64 = getI64Type();
  Bits own(*this, vector);
  if (type.getIntOrFloatBitWidth() < 32)
    return shuffle(own.to<arith::ExtUIOp>(i32)).to<arith::TruncIOp>(type);
  if (type.getIntOrFloatBitWidth() == 32)
    return shuffle(own);
  own = own.to<arith::BitcastOp>(i64);
  auto shuffleHalf = [&](Bits half) {
    return shuffle(half.to<arith::TruncIOp>(i32)).to<arith::ExtUIOp>(i64);
  };
  Bits low = shuffleHalf(own), high = shuffleHalf(own >> 32);
  return (low | (high << 32)).to<arith::BitcastOp>(type);
}

} // namespace dropforge
