// The weights as an ELF object file. They are written straight from the constants' bytes, since
// passing gigabytes through LLVM IR would copy them several times.

#ifndef DROPFORGE_CODEGEN_MODULE_WEIGHTSOBJECT_H
#define DROPFORGE_CODEGEN_MODULE_WEIGHTSOBJECT_H

#include "dropforge/Codegen/Program.h"

namespace dropforge {

/// The section for large read-only data. Linkers put it apart from code and small data, which must
/// stay within 2 GiB of each other.
constexpr StringLiteral weightsSection = ".lrodata";

/// Writes an object that defines the hidden symbol `weightsSymbol`. `architecture` is an ELF
/// `e_machine`.
void writeWeightsObject(const Program &program, uint16_t architecture, raw_ostream &os);

} // namespace dropforge

#endif
