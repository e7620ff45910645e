// Mixed precision: makes matmuls and convolutions of float32 read half precision, and on a GPU
// stores the activations between them in half precision too.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Attention.h"
#include "dropforge/IR/Ops/BatchNorm.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Readers.h"
#include "passes/Remarks.h"
#include "llvm/ADT/MapVector.h"

namespace dropforge {

#define GEN_PASS_DEF_MIXPRECISION
#include "dropforge/Passes/Passes.h.inc"

namespace {

bool isFloat32(Value value) {
  return isGraphTensor(value.getType()) && getElementType(value).isF32();
}

/// Whether `value` is an `f32` constant with a finite element that `half` cannot hold.
bool overflows(Value value, FloatType half) {
  auto constant = getRearrangedValue(value).getDefiningOp<ConstantOp>();
  if (!constant)
    return false;
  float largest = APFloat::getLargest(half.getFloatSemantics()).convertToFloat();
  HostTensor tensor = HostTensor(constant.getValue()).compact().dense();
  ArrayRef elements(reinterpret_cast<const float *>(tensor.getBytes().data()),
                    tensor.getElementCount());
  return llvm::any_of(elements, [&](float x) { return std::abs(x) > largest && !std::isinf(x); });
}

/// Whether `op` multiplies floats that `half` can stand for. A quantised model's codes are not
/// such.
bool canMultiplyIn(Operation *op, FloatType half) {
  if (op->hasAttr("exact") || op->hasAttr("packed") || !llvm::all_of(op->getOperands(), isFloat32))
    return false;
  if (llvm::none_of(op->getOperands(), [&](Value operand) { return overflows(operand, half); }))
    return true;
  remark(op, [] { return "stays in float32, since a weight is too large for half precision"; });
  return false;
}

/// Whether `op` keeps its results in about the range of its operands. PyTorch's autocast computes
/// most of the other elementwise ops in `f32`, such as powers, exponentials and reciprocals.
bool keepsRange(Operation *op) {
  using enum UnaryKind;
  using enum BinaryKind;
  if (auto unary = dyn_cast<UnaryOp>(op))
    return llvm::is_contained({Neg, Abs, Relu, Tanh, Sigmoid, Erf, Gelu, GeluTanh, Sin, Cos, Sign},
                              unary.getKind());
  if (auto binary = dyn_cast<BinaryOp>(op))
    return llvm::is_contained({Add, Sub, Min, Max}, binary.getKind()) ||
           (binary.getKind() == Mul && binary.getLhs() != binary.getRhs()) ||
           (binary.getKind() == Div && getElementCount(getRearrangedValue(binary.getRhs())) == 1);
  return isa<SelectOp>(op);
}

/// Whether `op` is a rearrangement that a copy in half precision has replaced.
bool isUnread(Operation *op) {
  return isa<ReshapeOp, RebindOp, TransposeOp>(op) && llvm::all_of(op->getUsers(), isUnread);
}

/// Follows the rules of PyTorch's autocast, in program order. A product gives a *half value*, and
/// so does an op that reads only half values and scalars. Any other operand promotes an op to
/// `f32`, which is how masks and a residual stream keep their range.
///
/// A half value is not rounded until it must be. Arithmetic keeps its `f32` type, and gets a pair
/// of casts only where its result is stored. Only products, the ops that a library can fuse into
/// them, and ops that move elements change their type.
class Autocast {
public:
  explicit Autocast(FloatType half) : half(half), builder(half.getContext()) {}

  /// Returns whether `op` has become a product of half precision.
  bool visit(Operation *op) {
    if (op->getNumResults() == 0)
      return false;
    if (isa<MatMulOp, ConvOp, ConvTransposeOp, FilterGradientOp>(op)) {
      if (!canMultiplyIn(op, half))
        return false;
      retype(op, op->getOpOperands());
      productChains.insert(op);
      return true;
    }
    auto isHalfOrNoFloat = [&](Value operand) {
      return !isFloat32(operand) || isHalfValue(operand);
    };
    auto isHalfOrScalar = [&](Value operand) {
      return isHalfOrNoFloat(operand) || isScalar(operand);
    };
    if (auto dropout = dyn_cast<DropoutOp>(op))
      visit(dropout);
    else if (llvm::none_of(op->getOperands(), [&](Value operand) { return isHalfValue(operand); }))
      return false;
    else if (auto attention = dyn_cast<AttentionOp>(op))
      roundAround(attention, attention.getOutput());
    else if (auto gradient = dyn_cast<AttentionGradientOp>(op))
      roundAround(gradient, gradient.getResults().take_front(3), &gradient.getGradientMutable());
    else if (continuesProduct(op)) {
      retype(op, op->getOpOperands());
      productChains.insert(op);
    } else if (isa<BroadcastOp>(op))
      halfValues.insert(op->getResult(0));
    else if (isa<StretchOp, ReshapeOp, RebindOp, TransposeOp, SliceOp, PadOp, ConcatOp, GatherOp,
                 PoolOp, PoolArgmaxOp, PoolGradientOp>(op) &&
             llvm::all_of(op->getOperands(), isHalfOrNoFloat))
      retype(op, op->getOpOperands());
    else if (isa<BatchNormTrainingOp>(op)
                 ? isHalfValue(op->getOperand(0))
                 : keepsRange(op) && llvm::all_of(op->getOperands(), isHalfOrScalar))
      roundIfStored(op->getResult(0));
    return false;
  }

  /// Lets sums read the rounded copy of a tensor that nothing else needs in `f32`. The gradient of
  /// a bias is such a sum, beside the two products that read the same tensor.
  void shareRoundedCopies() {
    for (auto [wide, rounded] : narrowed) {
      auto cast = rounded.getDefiningOp<CastOp>();
      auto isSumOrCast = [&](Operation *reader) {
        return reader == cast || isa<ReduceOp>(reader) || isUnread(reader);
      };
      if (cast && llvm::all_of(wide.getUsers(), isSumOrCast))
        wide.replaceAllUsesExcept(widen(rounded), cast);
    }
  }

private:
  bool isHalfValue(Value value) const { return halfValues.contains(value); }

  /// Whether `value` repeats a size, or one constant that is in range.
  bool isScalar(Value value) const {
    Value source = getRearrangedValue(value);
    auto cast = source.getDefiningOp<CastOp>();
    return cast ? cast.getInput().getDefiningOp<DimOp>() != nullptr
                : matchSplat(value) && !overflows(value, half);
  }

  /// Whether `value` is a weight that has one number for each channel.
  bool isBias(Value value) const {
    Value source = getRearrangedValue(value);
    return isa_and_nonnull<ConstantOp, ReadOp>(source.getDefiningOp()) && getRank(source) > 0 &&
           getElementCount(source) == getShape(value).back() &&
           getShape(source).back() == getShape(value).back() && !overflows(source, half);
  }

  /// Whether `op` is a bias, a residual or an activation that a library may fuse into a product.
  bool continuesProduct(Operation *op) const {
    auto endsChain = [&](Value operand) {
      auto cast = operand.getDefiningOp<CastOp>();
      return cast && productChains.contains(cast.getInput().getDefiningOp()) && operand.hasOneUse();
    };
    if (auto unary = dyn_cast<UnaryOp>(op))
      return endsChain(unary.getInput()) &&
             llvm::is_contained({UnaryKind::Relu, UnaryKind::Gelu, UnaryKind::GeluTanh},
                                unary.getKind());
    auto sum = dyn_cast<BinaryOp>(op);
    return sum && sum.getKind() == BinaryKind::Add && llvm::any_of(sum->getOperands(), endsChain) &&
           llvm::all_of(sum->getOperands(),
                        [&](Value term) { return isHalfValue(term) || isBias(term); });
  }

  /// A dropout has a kernel of its own, so its type decides that of two buffers. Its gradient,
  /// which has the same site, follows it.
  void visit(DropoutOp op) {
    Value output = op.getOutput();
    bool feedsProducts =
        !output.use_empty() &&
        llvm::all_of(output.getUsers(),
                     llvm::IsaPred<MatMulOp, ConvOp, FilterGradientOp, TransposeOp, ReshapeOp>) &&
        llvm::any_of(output.getUsers(), llvm::IsaPred<MatMulOp, ConvOp>);
    bool isHalf = isFloat32(output) && (isHalfValue(op.getInput()) || feedsProducts);
    if (halfSites.try_emplace({op.getSite(), op.getSeed()}, isHalf).first->second &&
        isFloat32(output))
      retype(op, op.getInputMutable());
  }

  /// Attention computes in `f32`, and its kernel takes in the casts on both sides. If its values
  /// are an `f32` cache, it reads that in place.
  void roundAround(auto op, ValueRange results, OpOperand *gradient = nullptr) {
    if (!isHalfValue(op.getValues()))
      return;
    for (OpOperand *use :
         {&op.getQueriesMutable(), &op.getKeysMutable(), &op.getValuesMutable(), gradient})
      if (use)
        use->set(widen(narrow(use->get())));
    for (Value result : results)
      round(result);
  }

  void roundIfStored(Value value) {
    if (isStoredForReaders(value))
      round(value);
    else
      halfValues.insert(value);
  }

  /// Makes all readers of `value` read it rounded.
  void round(Value value) {
    Value rounded = castAfter(value, half);
    value.replaceAllUsesExcept(widen(rounded), rounded.getDefiningOp());
  }

  /// Gives half precision to those of `operands` that are `f32`, and to such a first result.
  void retype(Operation *op, MutableArrayRef<OpOperand> operands) {
    for (OpOperand &use : operands)
      if (isFloat32(use.get()))
        use.set(narrow(use.get()));
    Value result = op->getResult(0);
    if (!isFloat32(result))
      return;
    result.setType(getTensorType(getShape(result), half));
    Value wide = widen(result);
    result.replaceAllUsesExcept(wide, wide.getDefiningOp());
  }

  /// The one copy of `value` in half precision. The cast goes before any rearrangement, so that
  /// both passes share that of a weight, and a library still sees a transpose.
  Value narrow(Value value) {
    Operation *op = value.getDefiningOp();
    if (isa_and_nonnull<CastOp>(op) && getElementType(op->getOperand(0)) == half)
      return op->getOperand(0);
    if (Value known = narrowed.lookup(value))
      return known;
    if (!isa_and_nonnull<ReshapeOp, RebindOp, TransposeOp, BroadcastOp>(op))
      return narrowed[value] = castAfter(value, half);
    Value input = narrow(op->getOperand(0));
    builder.setInsertionPoint(op);
    Operation *copy = builder.clone(*op);
    copy->setOperand(0, input);
    copy->getResult(0).setType(getTensorType(getShape(value), half));
    return narrowed[value] = copy->getResult(0);
  }

  Value widen(Value value) {
    Value wide = castAfter(value, builder.getF32Type());
    halfValues.insert(wide);
    return wide;
  }

  Value castAfter(Value value, Type type) {
    builder.setInsertionPointAfterValue(value);
    return GraphBuilder(builder, value.getLoc()).cast(value, type);
  }

  FloatType half;
  OpBuilder builder;
  DenseSet<Value> halfValues; ///< These all have the type `f32`.
  llvm::MapVector<Value, Value> narrowed;
  DenseSet<Operation *> productChains; ///< Products, and what `continuesProduct` has accepted.
  DenseMap<std::pair<uint32_t, uint64_t>, bool> halfSites;
};

struct MixPrecision : impl::MixPrecisionBase<MixPrecision> {
  using Base::Base;

  void runOnOperation() override {
    Builder types(&getContext());
    FloatType half = float16 ? types.getF16Type() : types.getBF16Type();
    if (getTarget(getOperation()).isGpu())
      autocast(half);
    else
      roundOperands(half);
  }

  void autocast(FloatType half) {
    SmallVector<Operation *> ops;
    getOperation().getBody().walk([&](Operation *op) { ops.push_back(op); });
    Autocast autocast(half);
    for (Operation *op : ops)
      numProducts += autocast.visit(op);
    autocast.shareRoundedCopies();
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }

  /// A CPU's kernels widen their operands and give `f32`, so nothing else changes.
  void roundOperands(FloatType half) {
    getOperation().walk([&](Operation *op) {
      if (!isa<MatMulOp, ConvOp>(op) || !canMultiplyIn(op, half))
        return;
      OpBuilder builder(op);
      GraphBuilder graph(builder, op->getLoc());
      for (OpOperand &operand : op->getOpOperands())
        operand.set(graph.cast(operand.get(), half));
      ++numProducts;
    });
  }
};

} // namespace
} // namespace dropforge
