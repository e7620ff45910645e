// Replaces a `df.attention` and its gradient by calls to cuDNN's fused kernels.
//
// cuDNN does not say what a row of scores gives if all are minus infinity, and its gradient loses
// a row whose scores are all huge. So it only ever gets a finite bias whose rows have 0 as their
// greatest element, and generated kernels around the call give the other rows their values.

#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Target.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Attention/Repetition.h"
#include "passes/CUDA/CudnnDropout.h"
#include "passes/CUDA/MaskAnalysis.h"
#include "passes/CUDA/StridedView.h"
#include "passes/Remarks.h"

namespace dropforge {

#define GEN_PASS_DEF_CALLATTENTION
#include "dropforge/Passes/Passes.h.inc"

namespace {

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

bool isMove(Operation *op) {
  return isa_and_nonnull<ReshapeOp, RebindOp, TransposeOp, BroadcastOp, StretchOp, SliceOp>(op);
}

/// Builds the same move as `op`, of an `input` with another element type.
Value repeatMove(OpBuilder &builder, Operation *op, Value input) {
  Operation *copy = builder.clone(*op);
  copy->setOperand(0, input);
  copy->getResult(0).setType(getTensorType(getShape(op->getResult(0)), getElementType(input)));
  return copy->getResult(0);
}

/// The half-precision type from which `value` is widened, before any moves, or null.
Type findNarrowType(Value value) {
  while (isMove(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto cast = value.getDefiningOp<CastOp>();
  return cast && isHalf(cast.getInput().getType()) ? getElementType(cast.getInput()) : nullptr;
}

/// Casts `value` to `type` before its moves, where the cast cancels the one that widened it.
Value narrow(GraphBuilder &graph, Value value, Type type) {
  Operation *op = value.getDefiningOp();
  if (auto cast = dyn_cast_or_null<CastOp>(op); cast && getElementType(cast.getInput()) == type)
    return cast.getInput();
  if (!isMove(op))
    return graph.cast(value, type);
  return repeatMove(graph.builder, op, narrow(graph, op->getOperand(0), type));
}

/// Replaces `wide` by the half-precision `value`, which is widened only for the readers that do not
/// narrow it again, after any moves.
void replace(Value wide, Value value) {
  for (Operation *reader : llvm::to_vector(wide.getUsers())) {
    OpBuilder builder(reader);
    if (isMove(reader))
      replace(reader->getResult(0), repeatMove(builder, reader, value));
    else if (isa<CastOp>(reader) && reader->getResult(0).getType() == value.getType())
      reader->getResult(0).replaceAllUsesWith(value);
    else
      reader->replaceUsesOfWith(
          wide, GraphBuilder(builder, wide.getLoc()).cast(value, getElementType(wide)));
  }
}

/// A `[batch, length, heads, size]` operand, in the form that the call reads.
struct Heads {
  explicit Heads(Value value) : tensor(value) {
    Shape shape = getShape(value);
    auto suits = [&](const StridedView &own) {
      return own.strides[3] == 1 && own.isAligned(3) &&
             llvm::all_of_zip(shape, own.strides, [](const Dim &size, const Dim &stride) {
               return size == 1 || (stride != 0 && isKnownNonNegative(stride));
             });
    };
    Dim row = shape[2] * shape[3];
    StridedView found = findView(value, shape, suits)
                            .value_or(StridedView{value, 0, {shape[1] * row, row, shape[3], 1}});
    tensor = found.base;
    view = DimsAttr::get(value.getContext(),
                         Shape{found.offset, found.strides[0], found.strides[1], found.strides[2]});
  }

  Value tensor;
  DimsAttr view;
};

/// The dropout whose mask is the attention's only factor, if cuDNN can draw it.
DropoutOp matchDropout(AttentionOp op) {
  auto dropout = getRearrangedValue(op.getFactors()).getDefiningOp<DropoutOp>();
  bool suits = dropout && matchCudnnRatio(dropout) && matchSplat(dropout.getInput()) == 1 &&
               getElementCount(dropout.getOutput()) == getElementCount(op.getFactors());
  return suits ? dropout : nullptr;
}

/// Whether the keys may include a past. They do not if their number is static, follows that of the
/// queries, or is simply the length of an input, such as an encoder's output.
bool mayBeDecoding(AttentionOp op) {
  Dim queries = getShape(op.getQueries())[1], keys = getShape(op.getKeys())[1];
  const Atom *atom = keys.getAsAtom();
  return op.getStatistics().use_empty() && !keys.isStatic() && !(keys - queries).isStatic() &&
         !(atom && atom->kind == Atom::Symbol);
}

/// Draws Philox's seed and offset on the device, so that each replay of a run has new ones.
Value buildSeed(GraphBuilder &graph, DropoutOp dropout) {
  OpBuilder &builder = graph.builder;
  Value uniform = graph.create<RandomOp>(getTensorType(Shape{2}, builder.getF32Type()),
                                         dropout.getKey(), dropout.getSiteAttr(),
                                         dropout.getIterationsAttr(), dropout.getSeedAttr());
  // Each number has 24 random bits. Two offsets that differ are then further apart than one thread
  // of a kernel counts.
  return graph.toIndices(graph.mul(uniform, 0x1p48));
}

//===----------------------------------------------------------------------===//
// The calls
//===----------------------------------------------------------------------===//

/// Gives `heads` the value `fill` in the `rows`. Both broadcast to `[batch, heads, queries, 1]`.
Value fillRows(GraphBuilder &graph, Value heads, Value rows, Value fill = nullptr) {
  if (!rows)
    return heads;
  auto spread = [&](Value x) { return graph.broadcast(graph.moveAxis(x, 1, 2), getShape(heads)); };
  return graph.select(
      spread(rows), fill ? spread(graph.cast(fill, getElementType(heads))) : graph.splat(0, heads),
      heads);
}

/// Replaces one attention, and then each of its gradients.
class AttentionCall {
public:
  AttentionCall(AttentionOp op, bool isCausal)
      : op(op), type(findNarrowType(op.getValues())), builder(op), graph(builder, op.getLoc()) {
    if (op.getBias() && !isCausal)
      normalizeBias();
    Heads queries(fillRows(graph, narrow(graph, op.getQueries(), type), flatRows)),
        keys(narrow(graph, op.getKeys(), type)), values(narrow(graph, op.getValues(), type));
    DropoutOp dropout = op.getFactors() ? matchDropout(op) : nullptr;
    Shape output = getShape(op.getOutput()), keyShape = getShape(op.getKeys());
    Shape sizes = {output[0],   output[1],   keyShape[1], output[2],
                   keyShape[2], keyShape[3], output[3]};
    Type statistics = getTensorType({output[0], output[2], output[1]}, builder.getF32Type());
    bool needsStatistics = op.getNanToZero() || !op.getStatistics().use_empty();
    call = CudnnAttentionOp::create(
        builder, op.getLoc(), getTensorType(output, type), needsStatistics ? statistics : nullptr,
        queries.tensor, keys.tensor, values.tensor, bias,
        dropout ? buildSeed(graph, dropout) : nullptr, builder.getAttr<DimsAttr>(sizes),
        queries.view, keys.view, values.view, op.getScaleAttr(),
        dropout ? builder.getF64FloatAttr(*matchCudnnRatio(dropout)) : nullptr,
        isCausal ? builder.getUnitAttr() : nullptr, /*places=*/nullptr);
    finishOutput();
    replace(op.getOutput(), result);
  }

  void replaceGradient(AttentionGradientOp gradient) {
    builder.setInsertionPoint(gradient);
    // No gradient passes through a row that was filled.
    Value dy = fillRows(graph, narrow(graph, gradient.getGradient(), type), undefinedRows);
    auto typeOf = [&](Value heads) { return getTensorType(getShape(heads), type); };
    auto backward = CudnnAttentionGradientOp::create(
        builder, gradient.getLoc(), typeOf(op.getQueries()), typeOf(op.getKeys()),
        typeOf(op.getValues()), call.getQueries(), call.getKeys(), call.getValues(), bias,
        call.getSeed(), result, call.getStatistics(), dy, call.getSizes(), call.getQueryView(),
        call.getKeyView(), call.getValueView(), call.getScaleAttr(), call.getRatioAttr(),
        call.getCausalAttr(), /*places=*/nullptr);
    replace(gradient.getQueriesGradient(),
            fillRows(graph, backward.getQueriesGradient(), flatRows));
    replaceGroups(gradient.getKeysGradient(), backward.getKeysGradient());
    replaceGroups(gradient.getValuesGradient(), backward.getValuesGradient());
  }

private:
  /// Subtracts each row's greatest element from the bias, which leaves its softmax as it is.
  void normalizeBias() {
    Value compact = removeRepeats(graph, op.getBias());
    Shape shape = getShape(compact);
    shape.back() = getShape(op.getBias()).back();
    compact = graph.broadcast(compact, shape);
    greatest = graph.reduce(ReduceKind::Max, compact, 3);
    Value isSound = graph.isFinite(greatest);
    undefinedRows = graph.unary(UnaryKind::Not, isSound);
    flatRows = graph.compare(Predicate::Le, greatest, absorbingBias);
    // A power of two is scaled exactly, so a tile of hidden keys cannot overflow an exponential.
    double floor = type.isF16() ? -0x1p15 : -0x1p40;
    Value shifted = graph.max(graph.sub(compact, greatest), graph.splat(floor, compact));
    bias = graph.cast(graph.keepWhere(graph.broadcast(isSound, shape), shifted), type);
  }

  /// Gives NaN or zeros to the rows that have no softmax, as the op's flags say.
  void finishOutput() {
    Value fill;
    if (op.getNanToZero()) {
      Value sums = graph.unsqueeze(call.getStatistics(), 3);
      Value isBad = graph.unary(UnaryKind::Not, graph.isFinite(sums));
      undefinedRows = undefinedRows ? graph.binary(BinaryKind::Or, isBad, undefinedRows) : isBad;
    } else if (undefinedRows) {
      // A row with no keys at all is a sum of no terms.
      Value keeps =
          graph.compare(Predicate::Ne, graph.splatSize(getShape(op.getKeys())[1], greatest), 0);
      if (op.getEmptyToZero())
        keeps = graph.compare(Predicate::Ne, greatest, -HUGE_VAL);
      fill = graph.keepWhere(keeps, graph.splat(NAN, greatest));
    }
    result = fillRows(graph, call.getOutput(), undefinedRows, fill);
  }

  /// The op gives a gradient for each query head, whose readers sum it over each group. cuDNN has
  /// done that, so the first head of a group gets the sum, and the others zeros.
  void replaceGroups(Value perQueryHead, Value sums) {
    Shape shape = getShape(perQueryHead);
    if (Dim heads = getShape(sums)[2]; heads != shape[2])
      sums = graph.reshape(
          graph.padAxis(graph.unsqueeze(sums, 3), 3, 0, floorDiv(shape[2], heads) - 1), shape);
    replace(perQueryHead, sums);
  }

  AttentionOp op;
  Type type;
  OpBuilder builder;
  GraphBuilder graph;
  CudnnAttentionOp call;
  Value bias, result;
  /// These have one element for each row of the bias, and are null without one.
  Value greatest;
  /// The bias absorbs all of these rows' scores, so their queries count as zeros.
  Value flatRows;
  /// These rows' softmax is NaN.
  Value undefinedRows;
};

struct CallAttention : impl::CallAttentionBase<CallAttention> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<AttentionOp> attentions;
    getOperation().walk([&](AttentionOp op) { attentions.push_back(op); });
    for (AttentionOp op : attentions) {
      if (std::string obstacle = findObstacle(op); !obstacle.empty()) {
        ++numLeft;
        remark(op,
               [&] { return "this attention is a generated kernel, not cuDNN's: " + obstacle; });
        continue;
      }
      bool causal = isCausal(op);
      AttentionCall call(op, causal);
      for (Operation *gradient : llvm::to_vector(op.getStatistics().getUsers()))
        call.replaceGradient(cast<AttentionGradientOp>(gradient));
      ++numCalled;
      numCausal += causal;
    }
    if (!attentions.empty())
      llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }

  /// Why cuDNN cannot compute `op` on every GPU that the module may run on, or else nothing.
  std::string findObstacle(AttentionOp op) const {
    Type type = findNarrowType(op.getValues());
    if (!type || findNarrowType(op.getQueries()) != type || findNarrowType(op.getKeys()) != type)
      return "its queries, keys and values are not all in half precision";
    int64_t architecture = getTarget(op).getComputeCapability();
    if (architecture < 80)
      return formatv("cuDNN's needs sm_80, and the module is for sm_{0}", architecture);
    for (Value heads : {op.getKeys(), op.getValues()})
      if (int64_t size = getShape(heads)[3].getConstantTerm(); !isCudnnHeadSize(size))
        return formatv("its head size is {0}, and not a multiple of 8 up to 128", size);
    if (op.getSoftcapAttr() || op.getSinks() || !(op.getScale().convertToDouble() > 0))
      return "it has a soft cap, sinks or a negative scale";
    // cuDNN would compile a kernel for each step of decoding.
    if (!isa<func::FuncOp>(op->getParentOp()))
      return "it is in a loop or a branch";
    if (mayBeDecoding(op))
      return "its keys may have a past that grows";
    for (Operation *user : op.getStatistics().getUsers()) {
      auto gradient = dyn_cast<AttentionGradientOp>(user);
      if (!gradient || gradient->getBlock() != op->getBlock())
        return "its backward pass is in another module or in a loop";
      if (gradient.getBiasGradient())
        return "its bias is trained";
    }
    if (op.getFactors() && !(cudnnDropout && matchDropout(op)))
      return "its weights have a dropout or a mask that cuDNN does not draw";
    if (op.getFactors() && !op.getStatistics().use_empty() && architecture / 20 == 5)
      return formatv("cuDNN's gradient of dropout is not deterministic on sm_{0}", architecture);
    if (!isCausal(op) && !isMaskAbsorbed(op))
      return "its mask gives the hidden scores a value that may matter";
    return {};
  }
};

} // namespace
} // namespace dropforge
