#include "dropforge/IR/Ops/Attention.h"

#include "lib/IR/Ops/Definition.h"

namespace dropforge {
namespace {

/// Like `expectShape`, for an operand that may be absent.
LogicalResult expectShapeIfAny(Operation *op, StringRef what, Value value, ArrayRef<Dim> expected) {
  return value ? expectShape(op, what, value, expected) : success();
}

/// The rules that an attention and its gradient share.
template <typename Op>
LogicalResult expectScoring(Op op) {
  for (Value heads : {op.getQueries(), op.getKeys(), op.getValues()})
    if (failed(expectRank(op, "each of the queries, keys and values", getRank(heads), 4)))
      return failure();
  Shape queries = getShape(op.getQueries()), keys = getShape(op.getKeys());
  Dim valueSize = getShape(op.getValues())[3];
  auto isPositive = [](const Dim &size) { return size.getStatic().value_or(0) > 0; };
  if (!isPositive(queries[3]) || !isPositive(valueSize))
    return op.emitOpError("needs static, positive head sizes");
  if (queries[2] != keys[2] &&
      !(isPositive(queries[2]) && isPositive(keys[2]) && mod(queries[2], keys[2]) == 0))
    return op.emitOpError() << "cannot share " << keys[2].str() << " heads of keys among "
                            << queries[2].str() << " heads of queries";
  Shape scores = {queries[0], queries[2], queries[1], keys[1]}, spans = scores;
  spans[3] = 4;
  if (op.getSpans())
    for (auto [size, found] :
         llvm::zip(MutableArrayRef(spans).drop_back(), getShape(op.getSpans())))
      if (found == 1)
        size = 1;
  return success(succeeded(expectShape(op, "keys", op.getKeys(),
                                       {queries[0], keys[1], keys[2], queries[3]})) &&
                 succeeded(expectShape(op, "values", op.getValues(),
                                       {queries[0], keys[1], keys[2], valueSize})) &&
                 succeeded(expectShapeIfAny(op, "mask", op.getMask(), scores)) &&
                 succeeded(expectShapeIfAny(op, "bias", op.getBias(), scores)) &&
                 succeeded(expectShapeIfAny(op, "spans", op.getSpans(), spans)) &&
                 succeeded(expectShapeIfAny(op, "factors", op.getFactors(), scores)));
}

/// The shape of `like`, with `size` for its last axis.
Shape withLastSize(Value like, const Dim &size) {
  Shape shape = getShape(like);
  shape.back() = size;
  return shape;
}

} // namespace

LogicalResult AttentionOp::verify() {
  if (failed(expectScoring(*this)))
    return failure();
  Shape output = withLastSize(getQueries(), getShape(getValues())[3]);
  if (failed(expectShapeIfAny(*this, "sinks", getSinks(), {output[0], output[2], output[1]})))
    return failure();
  if (isSplit())
    output.insert(output.begin(), getShape(getOutput())[0]);
  if (failed(expectShape(*this, "output", getOutput(), output)))
    return failure();
  return expectShape(*this, "statistics", getStatistics(), withLastSize(getOutput(), 2));
}

LogicalResult AttentionGradientOp::verify() {
  if (failed(expectScoring(*this)))
    return failure();
  Shape queries = getShape(getQueries()), keys = getShape(getKeys());
  Dim valueSize = getShape(getValues())[3];
  keys[2] = queries[2];
  return success(
      succeeded(
          expectShape(*this, "gradient", getGradient(), withLastSize(getQueries(), valueSize))) &&
      succeeded(expectShape(*this, "statistics", getStatistics(), withLastSize(getQueries(), 2))) &&
      succeeded(expectShape(*this, "deltas", getDeltas(), ArrayRef(queries).drop_back())) &&
      succeeded(expectShape(*this, "queries' gradient", getQueriesGradient(), queries)) &&
      succeeded(expectShape(*this, "keys' gradient", getKeysGradient(), keys)) &&
      succeeded(expectShape(*this, "values' gradient", getValuesGradient(),
                            withLastSize(getKeysGradient(), valueSize))) &&
      succeeded(expectShapeIfAny(*this, "bias's gradient", getBiasGradient(),
                                 {queries[0], queries[2], queries[1], keys[1]})));
}

LogicalResult VisibleKeysOp::verify() {
  if (failed(expectRank(*this, "the bias", getRank(getBias()), 4)) ||
      failed(expectShapeIfAny(*this, "mask", getMask(), getShape(getBias()))))
    return failure();
  return expectResultShape(*this, withLastSize(getBias(), 4));
}

LogicalResult MergeAttentionOp::verify() {
  if (failed(expectRank(*this, "the tensor of parts", getRank(getParts()), 5)) ||
      failed(expectShape(*this, "statistics", getStatistics(), withLastSize(getParts(), 2))))
    return failure();
  return expectResultShape(*this, ArrayRef(getShape(getParts())).drop_front());
}

static const RegisterOps<AttentionOp, AttentionGradientOp, VisibleKeysOp, MergeAttentionOp>
    registration;

} // namespace dropforge

#define GET_OP_CLASSES
#include "dropforge/IR/Ops/Attention.cpp.inc"
