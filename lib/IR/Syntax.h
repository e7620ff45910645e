// The custom directives of the dialect's syntax.

#ifndef DROPFORGE_LIB_IR_SYNTAX_H
#define DROPFORGE_LIB_IR_SYNTAX_H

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

/// `, tensor<f64>`, or nothing for `tensor<f32>`
ParseResult parseRatioType(AsmParser &parser, Type &type);
void printRatioType(AsmPrinter &printer, Operation *op, Type type);

} // namespace dropforge

#endif
