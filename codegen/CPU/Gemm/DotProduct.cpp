#include "codegen/CPU/Gemm/DotProduct.h"

#include "codegen/Builder/Bits.h"

namespace dropforge {

static int64_t getBits(Value vector) {
  return getLaneCount(vector) * getElementType(vector).getIntOrFloatBitWidth();
}

static Value bitcast(KernelBuilder &builder, Value vector, Type elementType) {
  return builder.createOrFold<vector::BitCastOp>(
      VectorType::get(getBits(vector) / elementType.getIntOrFloatBitWidth(), elementType), vector);
}

Value toWords(KernelBuilder &builder, Value vector) {
  return bitcast(builder, vector, builder.getI32Type());
}

Value DotProduct::accumulate(Value x, Value y, Value sums) {
  if (dot == Dot::BF16x2)
    return dotTwoBfloat16s(x, y, sums);
  if (dot == Dot::U8I8x4 || dot == Dot::I8x4)
    return dotFourBytes(x, y, sums);
  Value products = dot == Dot::U8I8x2 ? dotTwoBytes(x, y) : dotTwoShorts(x, y);
  return sums ? keepOrder(arith::AddIOp::create(builder, sums, products)) : products;
}

Value DotProduct::widen(Value pairs, Value sums) {
  Value widened = dotTwoShorts(pairs, Bits(builder, pairs).splat(1));
  return keepOrder(builder.createOrFold<arith::AddIOp>(sums, widened));
}

Value DotProduct::keepOrder(Value sums) {
  if (getBits(sums) != 256 || !builder.target.hasFeature("avx2"))
    return sums;
  return LLVM::InlineAsmOp::create(builder, sums.getType(), sums, "", "=x,0",
                                   /*has_side_effects=*/true, /*is_align_stack=*/false,
                                   LLVM::TailCallKind::None, nullptr, nullptr)
      .getResult(0);
}

Value DotProduct::dotFourBytes(Value x, Value y, Value sums) {
  const Target &target = builder.target;
  int64_t bits = getBits(sums);
  x = reinterpret(x, builder.getI8Type());
  y = reinterpret(y, builder.getI8Type());
  if (dot == Dot::I8x4 && bits == 128 && target.hasFeature("dotprod"))
    return call("llvm.aarch64.neon.sdot", sums.getType(), {sums, x, y});
  if (dot == Dot::U8I8x4 && bits >= 128 &&
      (target.hasFeature("avx512vnni") || (bits <= 256 && target.hasFeature("avxvnni"))))
    return call("llvm.x86.avx512.vpdpbusd." + Twine(bits), sums.getType(), {sums, x, y});
  return arith::AddIOp::create(builder, sums, addNeighbours(addNeighbours(multiplyBytes(x, y))));
}

Value DotProduct::dotTwoBytes(Value x, Value y) {
  int64_t bits = getBits(x);
  auto type = VectorType::get(bits / 16, builder.getI16Type());
  x = reinterpret(x, builder.getI8Type());
  y = reinterpret(y, builder.getI8Type());
  if (bits == 128 && builder.target.hasFeature("ssse3"))
    return call("llvm.x86.ssse3.pmadd.ub.sw.128", type, {x, y});
  if (bits == 256 && builder.target.hasFeature("avx2"))
    return call("llvm.x86.avx2.pmadd.ub.sw", type, {x, y});
  if (bits == 512 && builder.target.hasFeature("avx512bw"))
    return call("llvm.x86.avx512.pmaddubs.w.512", type, {x, y});
  // The twin saturates as the instruction does, so that it tests the proof that this never happens.
  Arithmetic math(builder, builder.getI32Type());
  Value sums = addNeighbours(multiplyBytes(x, y));
  sums = math.binary(BinaryKind::Max, sums, math.splat(INT16_MIN, bits / 16));
  sums = math.binary(BinaryKind::Min, sums, math.splat(INT16_MAX, bits / 16));
  return arith::TruncIOp::create(builder, type, sums);
}

Value DotProduct::dotTwoShorts(Value x, Value y) {
  int64_t bits = getBits(x);
  auto type = VectorType::get(bits / 32, builder.getI32Type());
  x = reinterpret(x, builder.getI16Type());
  y = reinterpret(y, builder.getI16Type());
  if (bits == 128 && StringRef(builder.target.triple).starts_with("x86_64"))
    return call("llvm.x86.sse2.pmadd.wd", type, {x, y});
  if (bits == 256 && builder.target.hasFeature("avx2"))
    return call("llvm.x86.avx2.pmadd.wd", type, {x, y});
  if (bits == 512 && builder.target.hasFeature("avx512bw"))
    return call("llvm.x86.avx512.pmaddw.d.512", type, {x, y});
  Value wide = extend(x, 32);
  return addNeighbours(arith::MulIOp::create(builder, wide, extend(y, 32)));
}

Value DotProduct::dotTwoBfloat16s(Value x, Value y, Value sums) {
  if (int64_t bits = getBits(sums); bits >= 128 && builder.target.hasFeature("avx512bf16"))
    return call(
        "llvm.x86.avx512bf16.dpbf16ps." + Twine(bits), sums.getType(),
        {sums, reinterpret(x, builder.getBF16Type()), reinterpret(y, builder.getBF16Type())});
  // A bfloat16 is the upper half of a float32. The instruction takes the upper one of a word first.
  Type f32 = builder.getF32Type();
  for (bool isUpper : {true, false}) {
    auto take = [&](Value words) {
      return reinterpret(isUpper ? Bits(builder, words) & 0xffff0000 : Bits(builder, words) << 16,
                         f32);
    };
    Value left = take(x);
    sums = Arithmetic(builder, f32).multiplyAdd(left, take(y), sums);
  }
  return sums;
}

Value DotProduct::reinterpret(Value vector, Type elementType) {
  return bitcast(builder, vector, elementType);
}

Value DotProduct::extend(Value vector, unsigned bits, bool isSigned) {
  Type type = builder.getIntegerType(bits);
  if (getElementType(vector) == type)
    return vector;
  return isSigned ? Bits(builder, vector).to<arith::ExtSIOp>(type)
                  : Bits(builder, vector).to<arith::ExtUIOp>(type);
}

Value DotProduct::multiplyBytes(Value x, Value y) {
  Value wide = extend(x, 16, /*isSigned=*/dot == Dot::I8x4);
  return arith::MulIOp::create(builder, wide, extend(y, 16));
}

Value DotProduct::addNeighbours(Value vector) {
  auto takeEveryOther = [&](int64_t first) {
    auto lanes = llvm::map_to_vector(llvm::seq(getLaneCount(vector) / 2),
                                     [&](int64_t lane) { return 2 * lane + first; });
    return extend(vector::ShuffleOp::create(builder, vector, vector, lanes), 32);
  };
  Value even = takeEveryOther(0);
  return arith::AddIOp::create(builder, even, takeEveryOther(1));
}

Value DotProduct::call(const Twine &intrinsic, Type resultType, ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(builder, resultType, builder.getStringAttr(intrinsic),
                                       operands)
      .getResult(0);
}

} // namespace dropforge
