// Replaces matmuls, convolutions and dropouts by calls to cuBLASLt and cuDNN.

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/LibraryCall.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Target.h"
#include "dropforge/Passes/Passes.h"
#include "passes/CUDA/CudnnDropout.h"
#include "passes/CUDA/Epilogue.h"
#include "passes/CUDA/StridedView.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {

#define GEN_PASS_DEF_CALLLIBRARIES
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// A batch of matrices, in the form that a `df.cublaslt_matmul` reads.
struct Matrices {
  Value tensor;
  bool isTransposed = false;
  DimsAttr view = nullptr;
};

/// An op, seen as the matmul `[batches, m, k] * [batches, k, n]`.
struct Gemm {
  Matrices lhs, rhs;
  Dim batches, m, n, k;
};

/// Reads `operand` through the ops that move it, as far as cuBLASLt can: the rows or the columns
/// must be contiguous, and must not overlap.
Matrices readInPlace(Value operand, const Dim &batches, const Dim &rows, const Dim &columns) {
  Shape shape = {batches, rows, columns};
  auto describe = [&](const StridedView &view) -> std::optional<Matrices> {
    for (size_t inner : {2, 1}) {
      size_t outer = 3 - inner;
      Dim rowStride = shape[outer] == 1 ? shape[inner] : view.strides[outer];
      Dim batchStride = batches == 1 ? rows * columns : view.strides[0];
      if ((shape[inner] != 1 && view.strides[inner] != 1) || !isKnownNonNegative(batchStride) ||
          !isKnownLessOrEqual(shape[inner], rowStride))
        continue;
      bool isPacked = view.offset == 0 && rowStride == shape[inner];
      if (isPacked && batchStride == rows * columns &&
          getElementCount(view.base) == getElementCount(operand))
        return Matrices{view.base, inner == 1};
      // A copy is cheaper than the slow kernels that cuBLASLt has for misaligned rows.
      if ((isPacked && batchStride == 0) || view.isAligned(inner))
        return Matrices{
            view.base, inner == 1,
            DimsAttr::get(operand.getContext(), Shape{view.offset, batchStride, rowStride})};
    }
    return std::nullopt;
  };
  std::optional<StridedView> view =
      findView(operand, shape, [&](const StridedView &own) { return describe(own).has_value(); });
  return view ? *describe(*view) : Matrices{operand};
}

/// How many elements of `type` fill the 16 bytes that a tensor core's load takes.
int64_t getChannelMultiple(Type type) { return 16 / getElementBytes(type); }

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
      ++(callCudnnDropout(site) ? numDropouts : numGeneratedDropouts);
    combineSeeds(getOperation());
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }

private:
  bool usesTf32(Type elementType) const { return tf32 && elementType.isF32(); }
  bool usesTensorCores(Type elementType) const {
    return isHalf(elementType) || usesTf32(elementType);
  }

  void replace(CallEpilogue &epilogue, Value call) {
    epilogue.result.replaceAllUsesWith(call);
    numBiases += bool(epilogue.bias);
    numResiduals += bool(epilogue.residual);
    numActivations += epilogue.hasActivation;
  }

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
    Dim batches = sharesRhs ? 1 : product(ArrayRef(shape).drop_back(2)),
        m = sharesRhs ? countRows(op) : shape[shape.size() - 2], n = shape.back(),
        k = getShape(op.getLhs()).back();
    return lowerGemm(op, {readInPlace(op.getLhs(), batches, m, k),
                          readInPlace(op.getRhs(), batches, k, n), batches, m, n, k});
  }

  /// cuBLASLt does not promise that its ReLU keeps a NaN, so that is never an epilogue. Nor does it
  /// promise float32's precision for its GELU, so that is one only where precision is lower anyway.
  LogicalResult lowerGemm(Operation *op, const Gemm &gemm) {
    Type type = getElementType(op->getResult(0));
    CallEpilogue::Support support = {.hasResidual = isKnownLess(0, gemm.k)};
    support.hasBias = support.hasResidual && gemm.batches == 1;
    if (support.hasBias && usesTensorCores(type))
      support.activation = UnaryKind::GeluTanh;
    CallEpilogue epilogue(op->getResult(0), support);
    OpBuilder builder(epilogue.getLastOp());
    auto sizes = builder.getAttr<DimsAttr>(Shape{gemm.batches, gemm.m, gemm.n, gemm.k});
    replace(epilogue, CublasMatMulOp::create(
                          builder, op->getLoc(), epilogue.result.getType(), gemm.lhs.tensor,
                          gemm.rhs.tensor, epilogue.bias, epilogue.residual, sizes, gemm.lhs.view,
                          gemm.rhs.view, gemm.lhs.isTransposed, gemm.rhs.isTransposed,
                          epilogue.hasActivation, usesTf32(type), /*places=*/nullptr));
    ++numMatMuls;
    return success();
  }

  //===--------------------------------------------------------------------===//
  // Convolutions
  //===--------------------------------------------------------------------===//

  /// The type and the layout in which cuDNN's first-ranked engines take a convolution.
  struct Format {
    /// Converts a channels-last image, or a filter with its output channels first, and gives it
    /// `extra` more channels of zeros.
    Value enter(GraphBuilder &graph, Value tensor, int64_t extra = 0) const {
      int64_t last = getRank(tensor) - 1;
      tensor = graph.cast(extra > 0 ? graph.padAxis(tensor, last, 0, extra) : tensor, type);
      return hasChannelsFirst ? graph.moveAxis(tensor, last, 1) : tensor;
    }
    /// The type that `enter` gives a tensor of this shape.
    Type getType(Shape shape, int64_t extra = 0) const {
      shape.back() = shape.back() + extra;
      if (hasChannelsFirst)
        std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
      return getTensorType(shape, type);
    }
    /// Undoes `enter`, but for the padding.
    Value leave(GraphBuilder &graph, Value tensor, Type original) const {
      if (hasChannelsFirst)
        tensor = graph.moveAxis(tensor, 1, getRank(tensor) - 1);
      return graph.cast(tensor, original);
    }

    Type type;
    bool hasChannelsFirst = false, isTf32 = false;
    /// Whether the engines are GEMMs on tensor cores, which can take an epilogue.
    bool isImplicitGemm = false;
    /// How many input channels would fill the last 16 bytes.
    int64_t padding = 0;
  };

  /// Engines for tensor cores, and depthwise ones, read channels last. The others read channels
  /// first, and would convert each operand and result.
  Format chooseFormat(auto op, const Dim &inputChannels) const {
    Type type = getElementType(op);
    if (needsWidening(op))
      type = widenHalf(type);
    Format format = {.type = type, .isTf32 = usesTf32(getElementType(op))};
    bool isDepthwise = op.getGroups() > 1 && inputChannels == int64_t(op.getGroups());
    bool hasTensorCores = isHalf(type) || format.isTf32;
    format.hasChannelsFirst = !hasTensorCores && !isDepthwise;
    format.isImplicitGemm = hasTensorCores && op.getGroups() == 1;
    if (format.isImplicitGemm && inputChannels.isStatic())
      format.padding = mod(0 - inputChannels, getChannelMultiple(type)).getConstantTerm();
    return format;
  }

  /// A ReLU that keeps a NaN needs an engine that compiles its kernel, which takes only whole
  /// vectors of channels, and uses sm_80's instructions on later GPUs too. By their peak rates, an
  /// H100 then loses more on a long sum than it saves by not reading and writing the result again.
  static bool shouldFuseRelu(ConvOp op, const Format &format) {
    constexpr int64_t maxTerms = 640;
    Dim terms = op.getWindow().getTapCount() * (getShape(op.getInput()).back() + format.padding);
    return format.isImplicitGemm && isKnownLessOrEqual(terms, maxTerms) &&
           mod(getShape(op).back(), getChannelMultiple(format.type)) == 0;
  }

  /// cuDNN wants a filter's output channels on its first axis, and not its last.
  static Value moveOutputChannels(GraphBuilder &graph, Value filter) {
    return graph.moveAxis(filter, getRank(filter) - 1, 0);
  }

  LogicalResult lower(ConvOp op) {
    if (op.getPacked())
      return op.emitError("its filter is packed for a CPU");
    Format format = chooseFormat(op, getShape(op.getInput()).back());
    // Without tensor cores, no fast engine has a ReLU that keeps a NaN. The generated kernel that
    // computes it then adds the bias and the residual for free.
    CallEpilogue::Support support = {format.isImplicitGemm, format.isImplicitGemm};
    if (shouldFuseRelu(op, format))
      support.activation = UnaryKind::Relu;
    CallEpilogue epilogue(op, support);
    if (isPointwise(op) && !(epilogue.hasActivation && format.padding == 0 &&
                             op.getWindow().getRank() <= maxCudnnSpatialRank))
      return lowerPointwise(op, /*isTransposed=*/false);
    if (failed(checkSpatialRank(op)))
      return failure();
    OpBuilder builder(epilogue.getLastOp());
    GraphBuilder graph(builder, op.getLoc());
    Value input = format.enter(graph, op.getInput(), format.padding);
    Value filter = format.enter(graph, moveOutputChannels(graph, op.getFilter()), format.padding);
    Value call = CudnnConvOp::create(builder, op.getLoc(), format.getType(getShape(op)), input,
                                     filter, epilogue.bias, epilogue.residual,
                                     epilogue.hasActivation, op.getWindow(), op.getGroups(),
                                     format.hasChannelsFirst, format.isTf32, /*places=*/nullptr);
    replace(epilogue, format.leave(graph, call, getElementType(op)));
    ++numConvolutions;
    return success();
  }

  LogicalResult lower(ConvTransposeOp op) {
    if (isPointwise(op))
      return lowerPointwise(op, /*isTransposed=*/true);
    if (failed(checkSpatialRank(op)))
      return failure();
    Format format = chooseFormat(op, getShape(op).back());
    OpBuilder builder(op);
    GraphBuilder graph(builder, op.getLoc());
    Value input = format.enter(graph, op.getInput());
    Value filter = format.enter(graph, moveOutputChannels(graph, op.getFilter()));
    Value call = CudnnConvTransposeOp::create(
        builder, op.getLoc(), format.getType(getShape(op)), input, filter, op.getWindow(),
        op.getGroups(), format.hasChannelsFirst, format.isTf32, /*places=*/nullptr);
    op.replaceAllUsesWith(format.leave(graph, call, getElementType(op)));
    ++numConvolutions;
    return success();
  }

  LogicalResult lower(FilterGradientOp op) {
    // The first axis has the partial sums that `split-sums` makes for a CPU.
    Shape shape = getShape(op);
    if (shape.front() != 1)
      return op.emitError("its sum is split for a CPU");
    Dim channels = getShape(op.getInput()).back();
    if (isPointwise(op))
      return lowerGemm(op, {.lhs = {op.getInput(), /*isTransposed=*/true},
                            .rhs = {op.getGradient()},
                            .batches = 1,
                            .m = channels,
                            .n = shape.back(),
                            .k = countRows(op.getInput())});
    if (failed(checkSpatialRank(op)))
      return failure();
    Format format = chooseFormat(op, channels);
    OpBuilder builder(op);
    GraphBuilder graph(builder, op.getLoc());
    // cuDNN gives the output channels on the first axis.
    shape.front() = shape.back();
    shape.pop_back();
    Value input = format.enter(graph, op.getInput(), format.padding);
    Value gradient = format.enter(graph, op.getGradient());
    Value call = CudnnFilterGradientOp::create(
        builder, op.getLoc(), format.getType(shape, format.padding), input, gradient,
        op.getWindow(), op.getGroups(), format.hasChannelsFirst, format.isTf32, /*places=*/nullptr);
    int64_t last = getRank(call) - 1;
    Value result =
        graph.narrow(format.leave(graph, call, getElementType(op)), last, 0, shape.back());
    op.replaceAllUsesWith(graph.unsqueeze(graph.moveAxis(result, 0, last), 0));
    ++numConvolutions;
    return success();
  }

  /// Whether a convolution, or a gradient of one, is a matmul with one row for each pixel.
  bool isPointwise(auto op) const {
    WindowAttr window = op.getWindow();
    return op.getGroups() == 1 && window.getTapCount() == 1 && !window.isPadded() &&
           llvm::product_of(window.getStride()) == 1 && !needsWidening(op);
  }

  LogicalResult lowerPointwise(auto op, bool isTransposed) {
    return lowerGemm(op, {.lhs = {op.getInput()},
                          .rhs = {op.getFilter(), isTransposed},
                          .batches = 1,
                          .m = countRows(op),
                          .n = getShape(op).back(),
                          .k = getShape(op.getInput()).back()});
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

  bool hasBfloat16Convolutions = false;
};

} // namespace
} // namespace dropforge
