#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "dropforge/Passes/Passes.h"
#include "passes/CUDA/LibraryCalls.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {

#define GEN_PASS_DEF_CALLLIBRARIES
#include "dropforge/Passes/Passes.h.inc"

namespace {

class Lowering {
public:
  Lowering(bool tf32, bool widenBfloat16) : tf32(tf32), widenBfloat16(widenBfloat16) {}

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

    return lowerProduct(op, inputs, {batches, rows, shape.back(), getShape(op.getLhs()).back()},
                        {inputs[0] != op.getLhs(), inputs[1] != op.getRhs()});
  }

  LogicalResult lower(ConvOp op) {
    if (op.getPacked())
      return op.emitError("its filter is packed for a CPU");
    if (isPointwise(op))
      return lowerPointwise(op, /*isTransposed=*/false);
    return lowerConvolution(op, Routine::Conv, op.getInput(), op.getResult());
  }

  LogicalResult lower(ConvTransposeOp op) {
    if (isPointwise(op))
      return lowerPointwise(op, /*isTransposed=*/true);
    return lowerConvolution(op, Routine::ConvTranspose, op.getResult(), op.getInput());
  }

  LogicalResult lower(FilterGradientOp op) {
    Shape shape = getShape(op);
    if (shape.front() != 1)
      return op.emitError("its sum is split for a CPU");
    if (!isPointwise(op))
      return lowerConvolution(op, Routine::FilterGradient, op.getInput(), op.getGradient());
    Shape image = getShape(op.getInput());
    return lowerProduct(op, op.getOperands(),
                        {1, image.back(), shape.back(), product(ArrayRef(image).drop_back())},
                        {1, 0});
  }

  LogicalResult lower(SoftmaxOp op) { return lowerSoftmax(op, Routine::Softmax); }
  LogicalResult lower(SoftmaxGradientOp op) { return lowerSoftmax(op, Routine::SoftmaxGradient); }

private:
  /// `sizes` are the batches, rows, columns and depth. The call takes in a bias and an activation.
  LogicalResult lowerProduct(Operation *op, SmallVector<Value> inputs, const Shape &sizes,
                             const Shape &transposed) {
    Value result = op->getResult(0);
    bool hasGelu = false;
    if (sizes.front() == 1 && isKnownLess(0, sizes.back())) {
      if (auto [sum, bias] = matchBias(result); bias) {
        inputs.push_back(bias);
        result = sum;
      }
      if (auto unary = getOnlyUser<UnaryOp>(result); unary && isEpilogue(unary)) {
        hasGelu = true;
        result = unary;
      }
    }
    CallBuilder call(result.getDefiningOp(), op);
    call.allowTf32(tf32);
    call.set("sizes", sizes);
    call.set("transposed", transposed);
    if (hasGelu)
      call.set("gelu_tanh", {1});
    result.replaceAllUsesWith(call.call(Routine::MatMul, inputs, result.getType())[0]);
    return success();
  }

  bool needsWidening(auto op) const { return widenBfloat16 && getElementType(op).isBF16(); }

  /// Whether a convolution, or a gradient of one, is a product with one row for each pixel.
  bool isPointwise(auto op) const {
    WindowAttr window = op.getWindow();
    return op.getGroups() == 1 && window.getTapCount() == 1 && !window.isPadded() &&
           llvm::product_of(window.getStride()) == 1 && !needsWidening(op);
  }

  /// cuDNN's exact float32 engines would copy the input and the result to and from another layout,
  /// where a GEMM reads both in place.
  LogicalResult lowerPointwise(auto op, bool isTransposed) {
    Shape shape = getShape(op);
    return lowerProduct(
        op, op->getOperands(),
        {1, product(ArrayRef(shape).drop_back()), shape.back(), getShape(op.getInput()).back()},
        {0, isTransposed});
  }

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

  /// cuBLASLt does not promise that its ReLU keeps a NaN, nor that its GELU has all of float32's
  /// precision.
  bool isEpilogue(UnaryOp op) const {
    Type type = getElementType(op);
    return op.getKind() == UnaryKind::GeluTanh && (isHalf(type) || (tf32 && type.isF32()));
  }

  /// cuDNN wants a filter's outputs on its first axis.
  template <typename Op>
  LogicalResult lowerConvolution(Op op, Routine routine, Value image, Value windows) {
    WindowAttr window = op.getWindow();
    if (window.getRank() > 3)
      return op.emitError() << DiagnosticCode::UnsupportedFeature
                            << "cuDNN convolves up to 3 spatial axes, but this has "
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
    Type type = getElementType(op), computed = type;
    if (needsWidening(op)) {
      computed = call.builder.getF32Type();
      call.set("type", {getOnnxNumber(computed)});
    }
    auto convolve = [&](Value first, Value second, const Shape &shape) {
      auto cast = [&](Value x, Type to) { return computed == type ? x : graph.cast(x, to); };
      SmallVector<Value> inputs = {cast(first, computed), cast(second, computed)};
      return cast(call.call(routine, inputs, getTensorType(shape, computed))[0], type);
    };
    int64_t last = getRank(image) - 1;
    if (routine == Routine::FilterGradient) {
      Value gradient = convolve(op.getInput(), op.getOperand(1), filter);
      op.replaceAllUsesWith(graph.unsqueeze(graph.moveAxis(gradient, 0, last), 0));
    } else {
      op.replaceAllUsesWith(
          convolve(op.getInput(), graph.moveAxis(op.getOperand(1), last, 0), getShape(op)));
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

  bool tf32, widenBfloat16;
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
      if (op.getSeed() != 0)
        call.set("own_seed", {int64_t(mixSeed(op.getSite(), op.getSeed()))});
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

/// Whichever call draws first seeds the states that all share, so each must know all the seeds.
void combineSeeds(func::FuncOp function) {
  uint32_t digest = 0;
  for (LibraryCallOp call : function.getOps<LibraryCallOp>())
    if (auto own = call.getParameters().getAs<DimsAttr>("own_seed"))
      digest = mixSeed(digest, own.getDims().front().getConstantTerm());
  for (LibraryCallOp call : function.getOps<LibraryCallOp>())
    if (digest != 0 && call.has("ratio")) {
      NamedAttrList parameters(call.getParameters());
      parameters.set("seed", DimsAttr::get(call.getContext(), Shape{int64_t(digest)}));
      call.setParametersAttr(parameters.getDictionary(call.getContext()));
    }
}

struct CallLibraries : impl::CallLibrariesBase<CallLibraries> {
  using Base::Base;

  void runOnOperation() override {
    // cuDNN has bfloat16 convolutions from sm_80 on.
    Lowering lowering(tf32,
                      /*widenBfloat16=*/getTarget(getOperation()).getComputeCapability() < 80);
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
    combineSeeds(getOperation());
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }
};

} // namespace
} // namespace dropforge
