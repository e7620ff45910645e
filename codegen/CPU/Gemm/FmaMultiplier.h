// Register tiles by plain multiply-adds, one value of K at a time.

#ifndef DROPFORGE_CODEGEN_CPU_GEMM_FMAMULTIPLIER_H
#define DROPFORGE_CODEGEN_CPU_GEMM_FMAMULTIPLIER_H

#include "codegen/CPU/Gemm/TileMultiplier.h"

namespace dropforge {

/// Reads A in place. Operands that are narrower than the accumulators are widened as they are
/// loaded.
class FmaMultiplier : public TileMultiplier {
public:
  FmaMultiplier(KernelBuilder &builder, const Gemm &gemm)
      : TileMultiplier(builder, gemm, getElementType(gemm.op->getResult(0))) {}

  DepthSplit getDepthSplit() const override { return DepthSplit::ForCache; }
  void multiply(const Tile &tile) override;

protected:
  /// One vector of row `k` of the tile's micro-panel, in the accumulators' type.
  virtual Value readB(const Tile &tile, const Dim &k, const Dim &column, const Lanes &lanes);
  /// Converts stored elements of the tensor `source` to the accumulators' type.
  Value widen(Value stored, Value source) const;

private:
  void emitMicroKernel(const Tile &tile, const DepthRange &depth);
};

} // namespace dropforge

#endif
