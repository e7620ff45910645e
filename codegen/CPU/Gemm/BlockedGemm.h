// The register-tiled product that matrix multiplication and convolution share.

#ifndef DROPFORGE_CODEGEN_CPU_GEMM_BLOCKEDGEMM_H
#define DROPFORGE_CODEGEN_CPU_GEMM_BLOCKEDGEMM_H

#include "codegen/Builder/ElementEmitter.h"
#include "codegen/CPU/Gemm/MicroKernel.h"

namespace dropforge {

/// An op seen as `result[batch, row, column] = sum(lhs[batch, row, run, k] * rhs[batch, run, k,
/// column])`. A row of the left side is found again for each run, so it need not exist as a matrix.
struct Product {
  Operation *op; ///< Its second operand is the packed right side.
  Dim batches, rows, columns, runs, runLength;

  function_ref<RegisterTile::RowReader(const Dim &batch, const Dim &row, const Dim &run)> findRun;
  function_ref<Shape(const Dim &batch, const Dim &row, const Dim &column)> getResultIndex;
};

void emitTiledProduct(KernelBuilder &builder, const Product &product);

} // namespace dropforge

#endif
