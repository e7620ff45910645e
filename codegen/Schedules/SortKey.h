// The unsigned integers whose order is that in which `df.sort` puts the elements.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_SORTKEY_H
#define DROPFORGE_CODEGEN_SCHEDULES_SORTKEY_H

#include "codegen/Builder/Bits.h"
#include "codegen/Builder/ElementEmitter.h"

namespace dropforge {

/// Reads the elements of `tensor` at a row-major `position`, as keys of 32 or 64 bits. Equal
/// elements have equal keys, as do both zeros, and all NaNs, which are the largest.
inline Bits emitSortKey(KernelBuilder &builder, Value tensor, const Dim &position,
                        const Lanes &lanes, bool isDescending) {
  Arithmetic math(builder, getElementType(tensor));
  Value x = ElementEmitter(builder, lanes).emit(tensor, delinearize(position, getShape(tensor)));
  unsigned bits = std::max(math.getRegisterType().getIntOrFloatBitWidth(), 32U);
  Type type = builder.getIntegerType(bits);
  uint64_t sign = uint64_t(1) << (bits - 1), all = llvm::maxUIntN(bits);
  auto emitAscending = [&]() -> Bits {
    if (!isFloat(tensor.getType()))
      return Bits(builder, math.cast(x, type)) ^ (isUnsigned(tensor.getType()) ? 0 : sign);
    // Adding 0 turns -0 into 0. The bits of a negative number grow as it falls, so they are
    // inverted.
    Bits own = Bits(builder, math.add(x, math.splat(0, lanes.count))).to<arith::BitcastOp>(type);
    return {builder, math.select(math.compare(Predicate::Ne, x, x), own.splat(all),
                                 own.selectIfBelow(sign, own ^ sign, own ^ all))};
  };
  return isDescending ? emitAscending() ^ all : emitAscending();
}

} // namespace dropforge

#endif
