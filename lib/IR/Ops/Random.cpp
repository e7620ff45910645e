#include "dropforge/IR/Ops/Random.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "lib/IR/Ops/Definition.h"

namespace dropforge {
namespace {

/// Parses `, tensor<f64>`, or nothing for `tensor<f32>`.
ParseResult parseRatioType(AsmParser &parser, Type &type) {
  type = RankedTensorType::get({}, parser.getBuilder().getF32Type());
  return succeeded(parser.parseOptionalComma()) ? parser.parseType(type) : ParseResult(success());
}

void printRatioType(AsmPrinter &printer, Operation *, Type type) {
  if (!getElementTypeOrSelf(type).isF32())
    printer << ", " << type;
}

} // namespace

LogicalResult DropoutOp::verify() {
  if (std::optional<double> ratio = matchSplat(getRatio()); ratio && !(0 <= *ratio && *ratio < 1))
    return emitOpError() << "the ratio must be in [0, 1), but is " << formatNumber(*ratio);
  return expectAxes(*this, getAxes(), getRank(getInput()));
}

bool DropoutOp::isActive(Mode moduleMode) {
  return (moduleMode == Mode::Training || getMode() == DropoutMode::Always) &&
         matchSplat(getRatio()) != 0;
}

void DropoutOp::eliminate(RewriterBase &rewriter) {
  rewriter.setInsertionPoint(*this);
  Value allKept =
      getMask().use_empty() ? nullptr : GraphBuilder(rewriter, getLoc()).splat(1, getMask());
  rewriter.replaceOp(*this, {getInput(), allKept});
}

/// A ratio may turn out to be zero only once constants are folded.
LogicalResult DropoutOp::canonicalize(DropoutOp op, PatternRewriter &rewriter) {
  if (op.isActive(Mode::Training))
    return failure();
  op.eliminate(rewriter);
  return success();
}

std::optional<Resource> DropoutOp::getResource(Mode mode) {
  return isActive(mode) ? std::optional(Resource::Generator) : std::nullopt;
}

std::optional<Resource> RandomOp::getResource(Mode) { return Resource::Generator; }

static const RegisterOps<DropoutOp, RandomOp> registration;

} // namespace dropforge

#include "dropforge/IR/Ops/RandomEnums.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Random.cpp.inc"
