// The custom directives with which ODS reads and prints symbolic integers.

#ifndef DROPFORGE_LIB_IR_DIMSYNTAX_H
#define DROPFORGE_LIB_IR_DIMSYNTAX_H

#include "dropforge/IR/Ops.h"

namespace dropforge {

/// `batch, 2*seq + 1`
ParseResult parseDims(AsmParser &parser, Shape &dims);
void printDims(AsmPrinter &printer, ArrayRef<Dim> dims);

/// `[batch, 2*seq + 1]`
ParseResult parseDimList(AsmParser &parser, DimsAttr &dims);
void printDimList(AsmPrinter &printer, Operation *op, DimsAttr dims);

/// `seq le 512`
ParseResult parseComparison(AsmParser &parser, PredicateAttr &predicate, DimsAttr &sides);
void printComparison(AsmPrinter &printer, Operation *op, PredicateAttr predicate, DimsAttr sides);

} // namespace dropforge

#endif
