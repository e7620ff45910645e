// The weights as an ELF object, written straight from the constants and never through LLVM IR.

#ifndef DROPFORGE_CODEGEN_COMMON_WEIGHTSOBJECT_H
#define DROPFORGE_CODEGEN_COMMON_WEIGHTSOBJECT_H

#include "dropforge/Codegen/Program.h"

namespace dropforge {

constexpr StringLiteral weightsSection = ".dropforge.weights";

/// `architecture` is an ELF machine number.
void writeWeightsObject(const WeightLayout &weights, uint16_t architecture, raw_ostream &os);

} // namespace dropforge

#endif
