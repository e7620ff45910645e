// The custom directives of the dialect's syntax.

#ifndef DROPFORGE_LIB_IR_OPS_SYNTAX_H
#define DROPFORGE_LIB_IR_OPS_SYNTAX_H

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

/// `size(n) = seq + 1`, or `size(n) = %counts[0] : tensor<2xi64>`
ParseResult parseBinding(OpAsmParser &parser, DimsAttr &sides,
                         std::optional<OpAsmParser::UnresolvedOperand> &input, Type &type);
void printBinding(OpAsmPrinter &printer, Operation *op, DimsAttr sides, Value input, Type type);

/// `, tensor<f64>`, or nothing for `tensor<f32>`
ParseResult parseRatioType(AsmParser &parser, Type &type);
void printRatioType(AsmPrinter &printer, Operation *op, Type type);

} // namespace dropforge

#endif
