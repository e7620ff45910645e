// Replaces matmuls, convolutions and dropouts by calls to cuBLASLt and cuDNN.

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Attention.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Target.h"
#include "dropforge/Passes/Passes.h"
#include "passes/CUDA/CudnnDropout.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {

#define GEN_PASS_DEF_CALLLIBRARIES
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// An op, seen as the matmul `[batches, m, k] * [batches, k, n]`.
struct Gemm {
  Value lhs, rhs;
  Dim batches, m, n, k;
  bool transposeLhs = false, transposeRhs = false;
};

/// The product of all sizes but the last: the rows of a matrix, or the pixels of an image.
Dim countRows(Value value) { return product(ArrayRef(getShape(value)).drop_back()); }

/// Spells a matmul as a multiplication and a reduction, which fuse into one generated kernel.
Value expandMatMul(MatMulOp op) {
  OpBuilder builder(op);
  GraphBuilder graph(builder, op.getLoc());
  int64_t rank = getRank(op);
  Shape shape = getShape(op.getLhs());
  shape.push_back(getShape(op).back());
  Value terms = graph.mul(graph.broadcast(graph.unsqueeze(op.getLhs(), rank), shape),
                          graph.unsqueeze(op.getRhs(), getRank(op.getRhs()) - 2));
  return graph.squeeze(graph.reduce(ReduceKind::Sum, terms, rank - 1), rank - 1);
}

/// If the only use of `matrix` adds one number to each column, gives that sum and the bias vector.
std::pair<Value, Value> matchBias(Value matrix) {
  auto sum = getOnlyUser<BinaryOp>(matrix);
  if (!sum || sum.getKind() != BinaryKind::Add)
    return {};
  Value other = sum.getLhs() == matrix ? sum.getRhs() : sum.getLhs();
  Value bias = other.getDefiningOp<BroadcastOp>() ? other.getDefiningOp()->getOperand(0) : other;
  Dim columns = getShape(matrix).back();
  bool isVector =
      getRank(bias) > 0 && getShape(bias).back() == columns && getElementCount(bias) == columns;
  return {sum, isVector ? bias : nullptr};
}

/// Whether `value` becomes the factors of an attention, whose kernel computes them itself.
bool isAttentionFactors(Value value) {
  return llvm::any_of(value.getUsers(), [&](Operation *reader) {
    if (auto attention = dyn_cast<AttentionOp>(reader))
      return attention.getFactors() == value;
    return isa<ReshapeOp, TransposeOp, CastOp, SelectOp, BinaryOp>(reader) &&
           isAttentionFactors(reader->getResult(0));
  });
}

/// All of cuDNN's draws share one generator, which whichever call runs first has to seed. So each
/// call gets a digest of the ONNX seeds of all of them.
void combineSeeds(func::FuncOp function) {
  auto forEachDraw = [&](auto visit) {
    for (Operation &op : function.getOps())
      TypeSwitch<Operation *>(&op).Case<CudnnDropoutOp, CudnnRnnOp, CudnnRnnGradientOp>(
          [&](auto call) {
            if (call.getRatioAttr())
              visit(call);
          });
  };
  uint32_t digest = 0;
  forEachDraw([&](auto call) {
    if (call.getNodeSeed() != 0)
      digest = mixSeed(digest, call.getNodeSeed());
  });
  forEachDraw([&](auto call) { call.setSeed(digest); });
}

class CallLibraries : public impl::CallLibrariesBase<CallLibraries> {
public:
  using Base::Base;

  void runOnOperation() override {
    hasBfloat16Convolutions = getTarget(getOperation()).getComputeCapability() >= 80;
    llvm::MapVector<std::pair<uint32_t, uint64_t>, SmallVector<DropoutOp>> sites;
    auto visit = [&](Operation *op) -> WalkResult {
      if (auto dropout = dyn_cast<DropoutOp>(op); dropout && cudnnDropout)
        sites[{dropout.getSite(), dropout.getSeed()}].push_back(dropout);
      return TypeSwitch<Operation *, LogicalResult>(op)
          .Case<MatMulOp, ConvOp, ConvTransposeOp, FilterGradientOp>(
              [&](auto known) { return lower(known); })
          .Default(success());
    };
    if (getOperation().walk(visit).wasInterrupted())
      return signalPassFailure();
    for (ArrayRef<DropoutOp> site : sites.values())
      lowerDropouts(site);
    combineSeeds(getOperation());
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }

private:
  bool usesTf32(Type elementType) const { return tf32 && elementType.isF32(); }

  //===--------------------------------------------------------------------===//
  // Matmuls
  //===--------------------------------------------------------------------===//

  LogicalResult lower(MatMulOp op) {
    if (op.getPacked())
      return op.emitError("its operand is packed for a CPU");
    // cuBLASLt has no general matmul of integers.
    if (!isFloat(op.getType())) {
      op.replaceAllUsesWith(expandMatMul(op));
      ++numExpandedMatMuls;
      return success();
    }
    // Batches that share their right side are just more rows of one matmul.
    bool sharesRhs = getRank(op.getRhs()) == 2;
    Shape shape = getShape(op);
    Gemm gemm = {.lhs = op.getLhs(),
                 .rhs = op.getRhs(),
                 .batches = sharesRhs ? 1 : product(ArrayRef(shape).drop_back(2)),
                 .m = sharesRhs ? countRows(op) : shape[shape.size() - 2],
                 .n = shape.back(),
                 .k = getShape(op.getLhs()).back()};
    auto foldTranspose = [](Value &operand, bool &isTransposed) {
      isTransposed = isMatrixTranspose(operand.getDefiningOp());
      if (isTransposed)
        operand = operand.getDefiningOp()->getOperand(0);
    };
    // Batches of transposed matrices cannot be read as more rows.
    if (!sharesRhs || shape.size() == 2)
      foldTranspose(gemm.lhs, gemm.transposeLhs);
    foldTranspose(gemm.rhs, gemm.transposeRhs);
    return lowerGemm(op, gemm);
  }

  /// Replaces `op` by a call, whose epilogue takes in a bias and an activation that follow.
  LogicalResult lowerGemm(Operation *op, const Gemm &gemm) {
    Value result = op->getResult(0), bias;
    bool hasGelu = false;
    if (gemm.batches == 1 && isKnownLess(0, gemm.k)) {
      if (auto [sum, vector] = matchBias(result); vector) {
        bias = vector;
        result = sum;
        ++numBiases;
      }
      if (auto unary = getOnlyUser<UnaryOp>(result); unary && isEpilogue(unary)) {
        hasGelu = true;
        result = unary;
        ++numActivations;
      }
    }
    // The call takes the place of the last op that it computes, where the bias is available.
    OpBuilder builder(result.getDefiningOp());
    auto sizes = builder.getAttr<DimsAttr>(Shape{gemm.batches, gemm.m, gemm.n, gemm.k});
    result.replaceAllUsesWith(CublasMatMulOp::create(
        builder, op->getLoc(), result.getType(), gemm.lhs, gemm.rhs, bias, sizes, gemm.transposeLhs,
        gemm.transposeRhs, hasGelu, usesTf32(getElementType(result)), /*places=*/nullptr));
    ++numMatMuls;
    return success();
  }

  /// cuBLASLt does not promise that its ReLU keeps a NaN, so that is never an epilogue. Nor does it
  /// promise float32's precision for its GELU, so that is one only where precision is lower anyway.
  bool isEpilogue(UnaryOp op) const {
    Type type = getElementType(op);
    return op.getKind() == UnaryKind::GeluTanh && (isHalf(type) || usesTf32(type));
  }

  //===--------------------------------------------------------------------===//
  // Convolutions
  //===--------------------------------------------------------------------===//

  LogicalResult lower(ConvOp op) {
    if (op.getPacked())
      return op.emitError("its filter is packed for a CPU");
    return lowerWithFilter<CudnnConvOp>(op, /*isTransposed=*/false);
  }

  LogicalResult lower(ConvTransposeOp op) {
    return lowerWithFilter<CudnnConvTransposeOp>(op, /*isTransposed=*/true);
  }

  template <typename CallOp>
  LogicalResult lowerWithFilter(auto op, bool isTransposed) {
    Value input = op.getInput(), filter = op.getFilter();
    if (isPointwise(op))
      return lowerGemm(op, {.lhs = input,
                            .rhs = filter,
                            .batches = 1,
                            .m = countRows(op),
                            .n = getShape(op).back(),
                            .k = getShape(input).back(),
                            .transposeRhs = isTransposed});
    if (failed(checkSpatialRank(op)))
      return failure();
    OpBuilder builder(op);
    GraphBuilder graph(builder, op.getLoc());
    // cuDNN wants a filter's output channels on its first axis, and not its last.
    filter = graph.moveAxis(filter, getRank(filter) - 1, 0);
    op.replaceAllUsesWith(callConvolution<CallOp>(graph, op, input, filter, getShape(op)));
    return success();
  }

  LogicalResult lower(FilterGradientOp op) {
    // The first axis has the partial sums that `split-sums` makes for a CPU.
    Shape shape = getShape(op);
    if (shape.front() != 1)
      return op.emitError("its sum is split for a CPU");
    Value input = op.getInput(), gradient = op.getGradient();
    if (isPointwise(op))
      return lowerGemm(op, {.lhs = input,
                            .rhs = gradient,
                            .batches = 1,
                            .m = getShape(input).back(),
                            .n = shape.back(),
                            .k = countRows(input),
                            .transposeLhs = true});
    if (failed(checkSpatialRank(op)))
      return failure();
    OpBuilder builder(op);
    GraphBuilder graph(builder, op.getLoc());
    // cuDNN gives the output channels on the first axis.
    shape.front() = shape.back();
    shape.pop_back();
    Value result = callConvolution<CudnnFilterGradientOp>(graph, op, input, gradient, shape);
    op.replaceAllUsesWith(graph.unsqueeze(graph.moveAxis(result, 0, getRank(result) - 1), 0));
    return success();
  }

  /// Whether a convolution, or a gradient of one, is a matmul with one row for each pixel. cuBLASLt
  /// reads that in place, where cuDNN's exact float32 engines would convert the layout.
  bool isPointwise(auto op) const {
    WindowAttr window = op.getWindow();
    return op.getGroups() == 1 && window.getTapCount() == 1 && !window.isPadded() &&
           llvm::product_of(window.getStride()) == 1 && !needsWidening(op);
  }

  bool needsWidening(auto op) const {
    return !hasBfloat16Convolutions && getElementType(op).isBF16();
  }

  static LogicalResult checkSpatialRank(auto op) {
    if (size_t rank = op.getWindow().getRank(); rank > maxCudnnSpatialRank)
      return op.emitError() << DiagnosticCode::UnsupportedFeature << "cuDNN convolves up to "
                            << maxCudnnSpatialRank << " spatial axes, but this has " << rank;
    return success();
  }

  /// Builds a call with the window of `op`, in float32 if the GPU lacks the op's type.
  template <typename CallOp>
  Value callConvolution(GraphBuilder &graph, auto op, Value first, Value second,
                        const Shape &resultShape) {
    Type type = getElementType(op),
         computed = needsWidening(op) ? graph.builder.getF32Type() : type;
    auto cast = [&](Value x, Type to) { return computed == type ? x : graph.cast(x, to); };
    first = cast(first, computed);
    second = cast(second, computed);
    ++numConvolutions;
    return cast(CallOp::create(graph.builder, graph.location, getTensorType(resultShape, computed),
                               first, second, op.getWindow(), op.getGroups(), usesTf32(type),
                               /*places=*/nullptr),
                type);
  }

  //===--------------------------------------------------------------------===//
  // Dropout
  //===--------------------------------------------------------------------===//

  /// The dropouts of one site share a mask, as a dropout and its gradient do. The first draws the
  /// mask into a reserve space, and cuDNN's backward call applies it to the others.
  void lowerDropouts(ArrayRef<DropoutOp> site) {
    DropoutOp first = site.front();
    std::optional<double> ratio = matchCudnnRatio(first);
    auto suitsCudnn = [&](DropoutOp op) {
      return matchCudnnRatio(op) == ratio && op->getBlock() == first->getBlock() &&
             op.getInput().getType() == first.getInput().getType();
    };
    bool isInAttention = matchSplat(first.getInput()) && isAttentionFactors(first.getOutput());
    if (!ratio || isInAttention || !llvm::all_of(site, suitsCudnn)) {
      ++numGeneratedDropouts;
      return;
    }

    ++numDropouts;
    Value reserve;
    for (DropoutOp op : site) {
      OpBuilder builder(op);
      GraphBuilder graph(builder, op.getLoc());
      Value input = op.getInput();
      auto applyMask = [&](Value x) -> Value {
        return CudnnDropoutGradientOp::create(builder, op.getLoc(), x.getType(), x, reserve,
                                              APFloat(*ratio), /*places=*/nullptr);
      };
      if (reserve) {
        op.getOutput().replaceAllUsesWith(applyMask(input));
      } else {
        uint32_t nodeSeed = op.getSeed() != 0 ? mixSeed(op.getSite(), op.getSeed()) : 0;
        auto call = CudnnDropoutOp::create(builder, op.getLoc(), input.getType(),
                                           getReserveType(input), input, APFloat(*ratio), nodeSeed,
                                           /*seed=*/0, /*places=*/nullptr);
        op.getOutput().replaceAllUsesWith(call.getOutput());
        reserve = call.getReserve();
      }
      // The order of the reserve's bits is not documented, so the mask is read by applying it to
      // a tensor of ones.
      if (!op.getMask().use_empty())
        op.getMask().replaceAllUsesWith(
            graph.compare(Predicate::Ne, applyMask(graph.splat(1, input)), 0));
    }
  }

  bool hasBfloat16Convolutions = false;
};

} // namespace
} // namespace dropforge
