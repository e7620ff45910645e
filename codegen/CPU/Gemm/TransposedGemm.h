// The GEMM with the transpose of a packed matrix, which lets a backward pass read the forward
// pass's frozen weights.
//
// Each micro-panel that the GEMM needs crosses all the stored ones, and takes NR consecutive rows
// from each. A task transposes a KC block of it onto its stack, a square of vectors at a time, and
// then multiplies as usual.
//
//            stored micro-panels                       on the stack
//         +------+------+------+------+                <- NR ->
//         |      |      |      |      |               +--------+
//      NR |aaaaaa|bbbbbb|      |      |     ---->     |aaaaaaaa| KC
//         |      |      |      |      |               |bbbbbbbb|
//         +------+------+------+------+               +--------+
//          <---- KC --->

#ifndef DROPFORGE_CODEGEN_CPU_GEMM_TRANSPOSEDGEMM_H
#define DROPFORGE_CODEGEN_CPU_GEMM_TRANSPOSEDGEMM_H

#include "codegen/CPU/Gemm/FmaMultiplier.h"

namespace dropforge {

/// Makes the multiplier of a GEMM that would read the packed matrix as it is stored.
using CreateReader = function_ref<std::unique_ptr<FmaMultiplier>(const Gemm &)>;

/// Emits the whole kernel. The reader widens or dequantises the weights.
void emitTransposedGemm(KernelBuilder &builder, const Gemm &gemm, CreateReader createReader);

} // namespace dropforge

#endif
