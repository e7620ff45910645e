#include "dropforge/IR/Ops/Shapes.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {
namespace {

/// Parses `seq le 512`.
ParseResult parseComparison(AsmParser &parser, PredicateAttr &predicate, DimsAttr &sides) {
  Dim lhs, rhs;
  if (parseSum(parser, lhs))
    return failure();
  FailureOr<Predicate> keyword = mlir::FieldParser<Predicate>::parse(parser);
  if (failed(keyword) || parseSum(parser, rhs))
    return failure();
  predicate = PredicateAttr::get(parser.getContext(), *keyword);
  sides = DimsAttr::get(parser.getContext(), {lhs, rhs});
  return success();
}

void printComparison(AsmPrinter &printer, Operation *, PredicateAttr predicate, DimsAttr sides) {
  printer.getStream() << sides.getDims()[0] << ' ' << stringifyPredicate(predicate.getValue())
                      << ' ' << sides.getDims()[1];
}

/// Parses `size(n) = seq + 1`, or `size(n) = %counts[0] : tensor<2xi64>`.
ParseResult parseBinding(mlir::OpAsmParser &parser, DimsAttr &sides,
                         std::optional<mlir::OpAsmParser::UnresolvedOperand> &input, Type &type) {
  Dim symbol, source;
  if (parseSum(parser, symbol) || parser.parseEqual())
    return failure();
  mlir::OpAsmParser::UnresolvedOperand operand;
  if (mlir::OptionalParseResult found = parser.parseOptionalOperand(operand); found.has_value()) {
    input = operand;
    if (failed(*found) || parser.parseLSquare() || parseSum(parser, source) ||
        parser.parseRSquare() || parser.parseColonType(type))
      return failure();
  } else if (parseSum(parser, source)) {
    return failure();
  }
  sides = DimsAttr::get(parser.getContext(), {symbol, source});
  return success();
}

void printBinding(mlir::OpAsmPrinter &printer, Operation *, DimsAttr sides, Value input,
                  Type type) {
  printer << sides.getDims()[0].str() << " = ";
  if (input)
    printer << input << '[' << sides.getDims()[1].str() << "] : " << type;
  else
    printer << sides.getDims()[1].str();
}

} // namespace

LogicalResult RequireOp::verify() {
  if (getSides().getDims().size() != 2)
    return emitOpError("compares exactly two values");
  return success();
}

LogicalResult BindOp::verify() {
  if (getSides().getDims().size() != 2 || !getSymbol().getAsAtom() ||
      !getSymbol().getAsAtom()->isDataDependent())
    return emitOpError("binds exactly one data-dependent symbol");
  if (Value input = getInput())
    if (isFloat(input.getType()) || isNarrow(input.getType()) || !isKnownNonNegative(getSource()) ||
        !isKnownLess(getSource(), getElementCount(input)))
      return emitOpError() << "cannot read integer " << getSource().str() << " of "
                           << input.getType();
  return success();
}

static const RegisterOps<RequireOp, BindOp> registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Shapes.cpp.inc"
