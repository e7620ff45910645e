#include "codegen/CPU/Shuffles.h"

namespace dropforge {

Value deinterleave(KernelBuilder &builder, Value lhs, Value rhs, int64_t parity) {
  int64_t width = cast<VectorType>(lhs.getType()).getNumElements();
  return vector::ShuffleOp::create(
      builder, lhs, rhs,
      llvm::map_to_vector(llvm::seq(width), [&](int64_t lane) { return 2 * lane + parity; }));
}

Values transposeVectors(KernelBuilder &builder, Values rows) {
  // Each round rotates the bits of an element's position by one, so these swap row and column.
  for (size_t round = 1; round < rows.size(); round *= 2) {
    Values next;
    for (int64_t parity : {0, 1})
      for (size_t row = 0; row < rows.size(); row += 2)
        next.push_back(deinterleave(builder, rows[row], rows[row + 1], parity));
    rows = next;
  }
  return rows;
}

} // namespace dropforge
