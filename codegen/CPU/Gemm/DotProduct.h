// The dot-product instructions of the microkernels, each with a portable twin.
//
// An operand is a vector of 32-bit *words*, one for each column of the register tile. A word holds
// the 2 or 4 consecutive values of K that one step multiplies.
//
// The twin is plain vector arithmetic on the same words, and gives the same integers. It is used
// where the CPU lacks the instruction, so any machine can run and test any microkernel's layout.

#ifndef DROPFORGE_CODEGEN_CPU_GEMM_DOTPRODUCT_H
#define DROPFORGE_CODEGEN_CPU_GEMM_DOTPRODUCT_H

#include "codegen/Builder/KernelBuilder.h"

namespace dropforge {

class DotProduct {
public:
  DotProduct(KernelBuilder &builder, Dot dot) : builder(builder), dot(dot) {}

  /// Adds the products of the words `x` and `y` to `sums`. If only one operand is signed, it must
  /// be `y`. For `U8I8x2` the sums are two 16-bit lanes for each column, and null stands for zeros.
  Value accumulate(Value x, Value y, Value sums);
  /// Adds the 16-bit lanes of `U8I8x2` to 32-bit `sums`.
  Value widen(Value pairs, Value sums);

private:
  Value dotFourBytes(Value x, Value y, Value sums);
  Value dotTwoBytes(Value x, Value y);
  Value dotTwoShorts(Value x, Value y);
  Value dotTwoBfloat16s(Value x, Value y, Value sums);

  /// Passes `sums` through an empty piece of assembly, which LLVM cannot move. It would otherwise
  /// reassociate integer additions and hoist loads, and then spill a tile that fits AVX2's
  /// registers.
  Value keepOrder(Value sums);
  /// The same bits, as a vector of another element type.
  Value reinterpret(Value vector, Type elementType);
  Value extend(Value vector, unsigned bits, bool isSigned = true);
  /// The 16-bit products of the bytes of `x` and `y`, which hold them exactly.
  Value multiplyBytes(Value x, Value y);
  /// Adds each lane of `vector` to its neighbour, in 32 bits.
  Value addNeighbours(Value vector);
  Value call(const Twine &intrinsic, Type resultType, ValueRange operands);

  KernelBuilder &builder;
  Dot dot;
};

/// The same bits as a vector of words.
Value toWords(KernelBuilder &builder, Value vector);

} // namespace dropforge

#endif
