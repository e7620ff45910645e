// Replaces `matmul(softmax(f(matmul(queries, keys))), values)` with a `df.attention`. ONNX's and
// ONNX Runtime's attention ops are imported as such graphs too, so this is the one way to the op.
//
// ScorePath.h finds the ops between the two matmuls, and ScoreFormula.h brings them into the op's
// closed form. This file gives the operands the op's layout.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Attention.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Attention/Repetition.h"
#include "passes/Attention/ScoreFormula.h"
#include "passes/Remarks.h"

namespace dropforge {

#define GEN_PASS_DEF_RECOGNIZEATTENTION
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// A CPU's kernels keep rows of this many floats on the stack.
constexpr int64_t maxHeadSize = 512;

/// Splits the batch axes of `weighing` into the op's batch and heads, so that the transpose of the
/// op's result cancels the one with which the model merges its heads.
std::pair<Dim, Dim> chooseBatchAndHeads(MatMulOp weighing) {
  Shape shape = getShape(weighing);
  if (auto reshape = getOnlyUser<ReshapeOp>(weighing);
      reshape && getRank(reshape) == 4 &&
      ArrayRef(getShape(reshape)).take_back(2) == ArrayRef(shape).take_back(2))
    shape = getShape(reshape);
  ArrayRef<Dim> batch = ArrayRef(shape).drop_back(2);
  if (batch.size() > 1)
    return {product(batch.drop_back()), batch.back()};
  if (getOnlyUser<TransposeOp>(weighing))
    return {1, product(batch)};
  return {product(batch), 1};
}

/// The `df.visible_keys` of a bias and a mask, with one row for those that are equal.
Value buildSpans(GraphBuilder &graph, Value bias, Value mask, const Dim &keys) {
  Shape shape = getCommonShape({bias, mask ? mask : bias});
  shape.back() = keys;
  bias = graph.broadcast(bias, shape);
  if (mask)
    mask = graph.broadcast(mask, shape);
  shape.back() = 4;
  return graph.create<VisibleKeysOp>(getTensorType(shape, graph.builder.getI64Type()), bias, mask);
}

/// Builds what the path's second matmul computes.
Value buildAttention(GraphBuilder &graph, const ScoreFormula &formula, const ScorePath &path) {
  MatMulOp weighing = path.weighing;
  auto [batch, heads] = chooseBatchAndHeads(weighing);
  auto toFourAxes = [&](Value value) {
    Shape shape = getShape(value);
    return graph.reshape(value, {batch, heads, shape.end()[-2], shape.back()});
  };
  Type f32 = graph.builder.getF32Type();
  Value queries = graph.moveAxis(toFourAxes(formula.queries), 1, 2);
  Value keys = graph.transpose(toFourAxes(formula.transposedKeys), {0, 3, 1, 2});
  Value values = path.isTransposed ? graph.transposeMatrix(weighing.getLhs())
                                   : giveBatchAxes(graph, weighing.getRhs(), weighing);
  values = graph.moveAxis(toFourAxes(graph.cast(values, f32)), 1, 2);
  // Of each group of equal heads, the first serves all.
  if (int64_t group = std::gcd(countRepeats(keys, 2), countRepeats(values, 2)); group > 1)
    for (Value *shared : {&keys, &values}) {
      Shape shape = getShape(*shared);
      shape[2] = floorDiv(heads, group);
      *shared = graph.slice(*shared, Shape(4, 0), {1, 1, group, 1}, shape);
    }

  Shape output = getShape(queries), scores = {batch, heads, output[1], getShape(keys)[1]};
  auto compact = [&](Value value) {
    return value ? removeRepeats(graph, toFourAxes(value)) : value;
  };
  auto expand = [&](Value value) { return value ? graph.broadcast(value, scores) : value; };
  Value bias = compact(formula.bias), mask = compact(formula.mask);
  Value spans = bias ? buildSpans(graph, bias, mask, scores[3]) : nullptr;
  mask = expand(mask);
  bias = expand(bias);
  Value factors = formula.factors ? toFourAxes(formula.factors) : nullptr;
  Value sinks = formula.sinks ? graph.squeeze(toFourAxes(formula.sinks), 3) : nullptr;

  output[3] = getShape(values)[3];
  Shape statistics = output;
  statistics[3] = 2;
  OpBuilder &builder = graph.builder;
  auto op = AttentionOp::create(
      builder, graph.location, getTensorType(output, f32), getTensorType(statistics, f32), queries,
      keys, values, mask, bias, spans, factors, builder.getF64FloatAttr(formula.scale),
      formula.softcap != 0 ? builder.getF64FloatAttr(formula.softcap) : nullptr, sinks,
      formula.nanToZero ? builder.getUnitAttr() : nullptr,
      formula.emptyToZero ? builder.getUnitAttr() : nullptr);
  Value result = graph.moveAxis(op.getOutput(), 2, 1);
  if (path.isTransposed)
    result = graph.transposeMatrix(result);
  return graph.castBack(graph.reshape(result, getShape(weighing)), getElementType(weighing));
}

/// Replaces the matmul at the end of `path`, or else says why not.
NearMiss fuse(ScorePath &path, Location location) {
  for (MatMulOp matmul : {path.products, path.weighing})
    if (!widenHalf(getElementType(matmul.getLhs())).isF32() ||
        matmul.getType().getElementType() != getElementType(matmul.getRhs()))
      return formatv("{0} multiplies {1}, and the kernel has only float32 and half precision",
                     describeNode(matmul), getElementName(matmul.getRhs().getType()));
  for (const Dim &size : {getShape(path.products.getLhs()).back(),
                          getShape(path.weighing).end()[path.isTransposed ? -2 : -1]})
    if (!isKnownLess(0, size) || !size.isStatic() || size.getConstantTerm() > maxHeadSize)
      return formatv("its head size is {0}, and the kernel needs a static one from 1 to {1}",
                     printable(size.str()), maxHeadSize);

  IRRewriter rewriter(path.weighing);
  GraphBuilder graph(rewriter, location);
  ScoreFormula formula(graph, path.products);
  for (const ScorePath::Step &step : path.steps)
    if (!formula.absorb(step))
      return describeNode(step.op) +
             " does not fit the kernel, which takes scales, a soft cap, and then biases and masks "
             "before a softmax over the keys, and dropout after it";
  if (!formula.isComplete())
    return "its softmax spans more than its keys";
  rewriter.replaceOp(path.weighing, buildAttention(graph, formula, path));
  return {};
}

struct RecognizeAttention : impl::RecognizeAttentionBase<RecognizeAttention> {
  void runOnOperation() override {
    SmallVector<SoftmaxOp> softmaxes;
    getOperation().walk([&](SoftmaxOp softmax) { softmaxes.push_back(softmax); });
    for (SoftmaxOp softmax : softmaxes) {
      std::variant<ScorePath, NearMiss> found = findScorePath(softmax);
      auto *path = std::get_if<ScorePath>(&found);
      NearMiss miss = path ? fuse(*path, softmax.getLoc()) : std::get<NearMiss>(found);
      if (miss.empty()) {
        numRecognized += path != nullptr;
        continue;
      }
      ++numMissed;
      remark(softmax, [&] {
        return formatv("this attention is not fused, so its scores, {0}, go through memory: {1}",
                       describeTensor(softmax), miss)
            .str();
      });
    }
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
