// A tensor seen as its codes and their parameters.

#ifndef DROPFORGE_PASSES_QUANTIZE_DEQUANTIZED_H
#define DROPFORGE_PASSES_QUANTIZE_DEQUANTIZED_H

#include "dropforge/IR/Ops/Quantize.h"
#include "dropforge/IR/Quantization.h"

namespace dropforge {

/// An operand that a `df.dequantize` computes.
struct Dequantized : Quantization {
  static std::optional<Dequantized> match(Value value) {
    auto op = value.getDefiningOp<DequantizeOp>();
    return op ? std::optional(Dequantized{of(op), op.getInput()}) : std::nullopt;
  }

  /// Whether the parameters differ along no axis but `along`, and not in blocks.
  bool variesOnly(int64_t along) const {
    return llvm::none_of(llvm::seq(getRank(codes)), [&](int64_t own) {
      return varies(own) && (own != along || (block > 1 && axis == own));
    });
  }
  /// Whether the codes and the zero point are integers of one type, of up to 8 bits.
  bool hasIntegers() const {
    return isInteger(codes.getType()) && getElementBytes(codes.getType()) == 1 &&
           getElementType(zero) == getElementType(codes);
  }
  bool hasBytes() const { return hasIntegers() && isByteInteger(codes.getType()); }

  Value codes;
};

} // namespace dropforge

#endif
