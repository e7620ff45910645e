#include "lib/IR/Dim/DimSyntax.h"

namespace dropforge {
namespace {

ParseResult parseCall(AsmParser &parser, StringRef function, Dim &result) {
  Dim lhs, rhs;
  llvm::SMLoc location = parser.getCurrentLocation();
  if (parser.parseLParen() || parseSum(parser, lhs) || parser.parseComma() ||
      parseSum(parser, rhs) || parser.parseRParen())
    return failure();
  if (function == "floordiv" && isKnownLessOrEqual(rhs, 0))
    return parser.emitError(location, "a divisor must be positive, but is ") << rhs.str();
  result = function == "min"         ? min(lhs, rhs)
           : function == "max"       ? max(lhs, rhs)
           : function == "broadcast" ? broadcast(lhs, rhs)
                                     : floorDiv(lhs, rhs);
  return success();
}

mlir::OptionalParseResult parseOptionalFactor(AsmParser &parser, Dim &factor) {
  if (StringRef function;
      succeeded(parser.parseOptionalKeyword(&function, {"floordiv", "min", "max", "broadcast"})))
    return parseCall(parser, function, factor);
  if (StringRef kind; succeeded(parser.parseOptionalKeyword(&kind, {"size", "value"}))) {
    std::string name;
    if (parser.parseLParen() || parser.parseKeywordOrString(&name))
      return failure();
    factor = kind == "size" ? Dim::dataDependentSize(name) : Dim::dataDependentValue(name);
    return parser.parseRParen();
  }
  if (std::string name; succeeded(parser.parseOptionalKeywordOrString(&name))) {
    factor = Dim::symbol(name);
    return success();
  }
  uint64_t value = 0;
  mlir::OptionalParseResult result = parser.parseOptionalInteger(value);
  factor = int64_t(value);
  return result;
}

ParseResult parseProduct(AsmParser &parser, Dim &product) {
  product = 1;
  do {
    Dim factor;
    mlir::OptionalParseResult result = parseOptionalFactor(parser, factor);
    if (!result.has_value())
      return parser.emitError(parser.getCurrentLocation(), "expected an integer or a symbol");
    if (failed(*result))
      return failure();
    product = product * factor;
  } while (succeeded(parser.parseOptionalStar()));
  return success();
}

} // namespace

ParseResult parseSum(AsmParser &parser, Dim &sum) {
  sum = 0;
  for (bool first = true;; first = false) {
    bool negative = succeeded(parser.parseOptionalMinus());
    if (!first && !negative && failed(parser.parseOptionalPlus()))
      return success();
    Dim term;
    if (parseProduct(parser, term))
      return failure();
    sum = negative ? sum - term : sum + term;
  }
}

ParseResult parseDims(AsmParser &parser, Shape &dims) {
  return parser.parseCommaSeparatedList([&] { return parseSum(parser, dims.emplace_back()); });
}

void printDims(AsmPrinter &printer, ArrayRef<Dim> dims) {
  llvm::interleaveComma(dims, printer.getStream());
}

ParseResult parseDimList(AsmParser &parser, DimsAttr &dims) {
  Shape values;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                     [&] { return parseSum(parser, values.emplace_back()); }))
    return failure();
  dims = DimsAttr::get(parser.getContext(), values);
  return success();
}

void printDimList(AsmPrinter &printer, Operation *, DimsAttr dims) {
  printer.getStream() << toString(dims.getDims());
}

} // namespace dropforge
