// Symbolic integers in the text of the IR. These are the custom directives `Dims` and `DimList`.

#ifndef DROPFORGE_LIB_IR_DIM_DIMSYNTAX_H
#define DROPFORGE_LIB_IR_DIM_DIMSYNTAX_H

#include "dropforge/IR/Dialect.h"

namespace dropforge {

/// Parses `2*seq + 1`.
ParseResult parseSum(AsmParser &parser, Dim &sum);

/// `batch, 2*seq + 1`
ParseResult parseDims(AsmParser &parser, Shape &dims);
void printDims(AsmPrinter &printer, ArrayRef<Dim> dims);

/// `[batch, 2*seq + 1]`
ParseResult parseDimList(AsmParser &parser, DimsAttr &dims);
void printDimList(AsmPrinter &printer, Operation *op, DimsAttr dims);

} // namespace dropforge

#endif
