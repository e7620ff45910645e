#include "dropforge/Passes/Passes.h"
#include "dropforge/Passes/Training.h"
#include "passes/LibraryCalls.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {

#define GEN_PASS_DEF_CALLLIBRARIES
#include "dropforge/Passes/Passes.h.inc"

namespace {

class Lowering {
public:
  explicit Lowering(bool tf32) : tf32(tf32) {}

  LogicalResult lower(MatMulOp op) {
    if (op.getPacked())
      return op.emitError("its operand is packed for a CPU");
    if (!isFloat(op.getType())) {
      op.replaceAllUsesWith(sumProducts(op));
      return success();
    }
    // Batches that share their right side are just more rows.
    bool isShared = getRank(op.getRhs()) == 2;
    Shape shape = getShape(op);
    Dim batches = isShared ? 1 : product(ArrayRef(shape).drop_back(2));
    Dim rows = isShared ? product(ArrayRef(shape).drop_back()) : shape[shape.size() - 2];
    auto peel = [](Value operand, bool mayPeel) {
      return mayPeel && isMatrixTranspose(operand.getDefiningOp())
                 ? operand.getDefiningOp()->getOperand(0)
                 : operand;
    };
    SmallVector<Value> inputs = {peel(op.getLhs(), !isShared || shape.size() == 2),
                                 peel(op.getRhs(), true)};

    Value result = op;
    std::optional<UnaryKind> activation;
    Dim depth = getShape(op.getLhs()).back();
    if (batches == 1 && isKnownLess(0, depth)) {
      if (auto [sum, bias] = matchBias(result); bias) {
        inputs.push_back(bias);
        result = sum;
      }
      if (auto unary = getOnlyUser<UnaryOp>(result); unary && isEpilogue(unary)) {
        activation = unary.getKind();
        result = unary;
      }
    }
    CallBuilder call(result.getDefiningOp(), op);
    call.allowTf32(tf32);
    call.set("sizes", {batches, rows, shape.back(), depth});
    call.set("transposed", {inputs[0] != op.getLhs(), inputs[1] != op.getRhs()});
    if (activation)
      call.set(stringifyUnaryKind(*activation), {1});
    result.replaceAllUsesWith(call.call(Routine::MatMul, inputs, result.getType())[0]);
    return success();
  }

  LogicalResult lower(ConvOp op) {
    if (op.getPacked())
      return op.emitError("its filter is packed for a CPU");
    return lowerConvolution(op, Routine::Conv, op.getInput(), op.getResult());
  }

  LogicalResult lower(ConvTransposeOp op) {
    return lowerConvolution(op, Routine::ConvTranspose, op.getResult(), op.getInput());
  }

  LogicalResult lower(FilterGradientOp op) {
    Shape shape = getShape(op);
    if (shape.front() != 1)
      return op.emitError("its sum is split for a CPU");
    WindowAttr window = op.getWindow();
    if (op.getGroups() != 1 || window.getTapCount() != 1 || window.isPadded() ||
        llvm::product_of(window.getStride()) != 1)
      return lowerConvolution(op, Routine::FilterGradient, op.getInput(), op.getGradient());
    Shape image = getShape(op.getInput());
    CallBuilder call(op, op);
    call.allowTf32(tf32);
    call.set("sizes", {1, image.back(), shape.back(), product(ArrayRef(image).drop_back())});
    call.set("transposed", {1, 0});
    op.replaceAllUsesWith(call.call(Routine::MatMul, op.getOperands(), op.getType())[0]);
    return success();
  }

  LogicalResult lower(SoftmaxOp op) { return lowerSoftmax(op, Routine::Softmax); }
  LogicalResult lower(SoftmaxGradientOp op) { return lowerSoftmax(op, Routine::SoftmaxGradient); }

private:
  /// cuBLASLt has no general product of integers.
  static Value sumProducts(MatMulOp op) {
    OpBuilder builder(op);
    GraphBuilder graph(builder, op.getLoc());
    int64_t rank = getRank(op);
    Shape shape = getShape(op.getLhs());
    shape.push_back(getShape(op).back());
    Value terms = graph.mul(graph.broadcast(graph.unsqueeze(op.getLhs(), rank), shape),
                            graph.unsqueeze(op.getRhs(), getRank(op.getRhs()) - 2));
    return graph.squeeze(graph.reduce(ReduceKind::Sum, terms, rank - 1), rank - 1);
  }

  /// The sum of `product` and one number for each column, and that vector.
  static std::pair<Value, Value> matchBias(Value product) {
    auto sum = getOnlyUser<BinaryOp>(product);
    if (!sum || sum.getKind() != BinaryKind::Add)
      return {};
    Value other = sum.getLhs() == product ? sum.getRhs() : sum.getLhs();
    Value bias = other.getDefiningOp<BroadcastOp>() ? other.getDefiningOp()->getOperand(0) : other;
    Dim columns = getShape(product).back();
    bool isVector =
        getRank(bias) > 0 && getShape(bias).back() == columns && getElementCount(bias) == columns;
    return {sum, isVector ? bias : nullptr};
  }

  /// cuBLASLt does not promise that its ReLU keeps a NaN, which a training step must find in its
  /// loss, nor that its GELU has all of float32's precision.
  bool isEpilogue(UnaryOp op) const {
    if (op.getKind() == UnaryKind::Relu)
      return op->getParentOfType<func::FuncOp>().getName() != backwardName;
    Type type = getElementType(op);
    return op.getKind() == UnaryKind::GeluTanh && (isHalf(type) || (tf32 && type.isF32()));
  }

  /// cuDNN wants a filter's outputs on its first axis.
  template <typename Op>
  LogicalResult lowerConvolution(Op op, Routine routine, Value image, Value windows) {
    WindowAttr window = op.getWindow();
    if (window.getRank() > 3)
      return op.emitError() << "cuDNN convolves up to 3 spatial axes, but this has "
                            << window.getRank();
    CallBuilder call(op, op);
    call.allowTf32(tf32);
    Shape filter = {getShape(windows).back()};
    llvm::append_range(filter, window.getSize());
    filter.push_back(floorDiv(getShape(image).back(), int64_t(op.getGroups())));
    call.set("image", getShape(image));
    call.set("windows", getShape(windows));
    call.set("filter", filter);
    call.set("stride", Shape(window.getStride()));
    call.set("dilation", Shape(window.getDilation()));
    call.set("low", window.getLow());
    call.set("high", window.getHigh());

    GraphBuilder &graph = call.graph;
    int64_t last = getRank(image) - 1;
    if (routine == Routine::FilterGradient) {
      Value gradient =
          call.call(routine, op.getOperands(), getTensorType(filter, getElementType(op)))[0];
      op.replaceAllUsesWith(graph.unsqueeze(graph.moveAxis(gradient, 0, last), 0));
    } else {
      op.replaceAllUsesWith(call.call(
          routine, {op.getInput(), graph.moveAxis(op.getOperand(1), last, 0)}, op.getType())[0]);
    }
    return success();
  }

  template <typename Op>
  LogicalResult lowerSoftmax(Op op, Routine routine) {
    if (getElementType(op).isBF16())
      return success();
    Shape shape = getShape(op);
    CallBuilder call(op, op);
    call.set("rows", {product(ArrayRef(shape).drop_back()), shape.back()});
    if (op.getLog())
      call.set("log", {1});
    op.replaceAllUsesWith(call.call(routine, op->getOperands(), op.getType())[0]);
    return success();
  }

  bool tf32;
};

/// The dropouts of one site share a mask. The first draws it into the reserve space, and cuDNN's
/// backward call applies it to the others, among which is the gradient.
void lowerDropouts(ArrayRef<DropoutOp> site) {
  DropoutOp first = site.front();
  std::optional<double> ratio = matchCudnnRatio(first);
  auto suitsCudnn = [&](DropoutOp op) {
    return matchCudnnRatio(op) == ratio && op->getBlock() == first->getBlock() &&
           op.getInput().getType() == first.getInput().getType();
  };
  if (!ratio || !llvm::all_of(site, suitsCudnn))
    return;

  Value reserve;
  for (DropoutOp op : site) {
    Value input = op.getInput();
    CallBuilder call(op, op);
    call.set("count", getElementCount(input));
    call.setFloat("ratio", *ratio);
    auto applyMask = [&](Value x) {
      return call.call(Routine::DropoutGradient, {x, reserve}, x.getType())[0];
    };
    if (reserve) {
      op.getOutput().replaceAllUsesWith(applyMask(input));
    } else {
      Type bits = getTensorType(ceilDiv(getElementCount(input), 32), call.builder.getI32Type());
      ValueRange results = call.call(Routine::Dropout, input, {input.getType(), bits});
      op.getOutput().replaceAllUsesWith(results[0]);
      reserve = results[1];
    }
    // The order of the reserve's bits is not documented, so the mask is what becomes of ones.
    if (!op.getMask().use_empty())
      op.getMask().replaceAllUsesWith(
          call.graph.compare(Predicate::Ne, applyMask(call.graph.splat(1, input)), 0));
  }
}

struct CallLibraries : impl::CallLibrariesBase<CallLibraries> {
  using Base::Base;

  void runOnOperation() override {
    Lowering lowering(tf32);
    llvm::MapVector<std::pair<uint32_t, uint64_t>, SmallVector<DropoutOp>> sites;
    auto visit = [&](Operation *op) -> WalkResult {
      if (auto dropout = dyn_cast<DropoutOp>(op); dropout && cudnnDropout)
        sites[{dropout.getSite(), dropout.getSeed()}].push_back(dropout);
      return TypeSwitch<Operation *, LogicalResult>(op)
          .Case<MatMulOp, ConvOp, ConvTransposeOp, FilterGradientOp, SoftmaxOp, SoftmaxGradientOp>(
              [&](auto known) { return lowering.lower(known); })
          .Default(success());
    };
    if (getOperation().walk(visit).wasInterrupted())
      return signalPassFailure();
    llvm::for_each(sites.values(), lowerDropouts);
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
