// The weights as an ELF object, written straight from the constants and never through LLVM IR.

#ifndef DROPFORGE_CODEGEN_MODULE_WEIGHTSOBJECT_H
#define DROPFORGE_CODEGEN_MODULE_WEIGHTSOBJECT_H

#include "dropforge/Codegen/Program.h"

namespace dropforge {

/// Linkers keep a section of this name apart from code, which it could otherwise push out of reach.
constexpr StringLiteral weightsSection = ".lrodata";

/// `architecture` is an ELF machine number.
void writeWeightsObject(const Program &program, uint16_t architecture, raw_ostream &os);

} // namespace dropforge

#endif
