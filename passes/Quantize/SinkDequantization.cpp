#include "passes/Quantize/SinkDequantization.h"

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Pool.h"
#include "dropforge/IR/Ops/Quantize.h"
#include "dropforge/IR/Quantization.h"

namespace dropforge {
namespace {

/// Whether the two ops have the same constant parameters for a whole tensor.
bool haveSameParameters(DequantizeOp first, auto second) {
  return Quantization::of(first).isPerTensor() && Quantization::of(second).isPerTensor() &&
         first.getZero().getType() == second.getZero().getType() &&
         llvm::all_of(std::array{1, 2}, [&](unsigned operand) {
           std::optional<double> value = matchUniform(first->getOperand(operand));
           return value && value == matchUniform(second->getOperand(operand));
         });
}

/// Whether dequantising keeps the codes apart and in order, so that quantising gives them back.
bool isStrictlyIncreasing(DequantizeOp op) {
  double scale = matchUniform(op.getScale()).value_or(0);
  return getElementType(op).isF32() && isInteger(op.getInput().getType()) &&
         getElementBytes(op.getInput().getType()) <= 2 && 0x1p-100 < scale && scale < 0x1p100;
}

/// Replaces a zero point that only repeats one number, as quantisers write it, by a scalar.
void simplifyZeroPoint(DequantizeOp op, GraphBuilder &graph) {
  if (getRank(op.getZero()) > 0)
    if (std::optional<double> zero = matchUniform(op.getZero()))
      op.getZeroMutable().assign(graph.scalar(*zero, getElementType(op.getZero())));
}

/// Flips the signedness of codes that are only dequantised again, which costs nothing here.
void chooseSignedness(QuantizeOp op, GraphBuilder &graph, const Target &target) {
  auto isReader = [&](OpOperand &use) {
    auto reader = dyn_cast<DequantizeOp>(use.getOwner());
    return reader && use.getOperandNumber() == 0 &&
           reader.getZero().getType() == op.getZero().getType();
  };
  if (!isByteInteger(op.getType()) || !Quantization::of(op).isPerTensor() ||
      isUnsigned(op.getType()) == (target.byteDot != Dot::I8x4) ||
      !llvm::all_of(op->getUses(), isReader))
    return;
  op.getZeroMutable().assign(flipSignedness(graph, op.getZero()));
  op.getResult().setType(getTensorType(getShape(op), getElementType(op.getZero())));
  for (Operation *user : op->getUsers()) {
    graph.builder.setInsertionPoint(user);
    auto reader = cast<DequantizeOp>(user);
    reader.getZeroMutable().assign(flipSignedness(graph, reader.getZero()));
  }
}

/// Applies `move` to the scale and the zero point, unless they are scalars.
void moveParameters(Quantization &quantization, function_ref<Value(Value)> move) {
  for (Value *parameter : {&quantization.scale, &quantization.zero})
    if (getRank(*parameter) > 0)
      *parameter = move(*parameter);
}

/// The parameters of the elements that `gather` picks with its one tensor of indices.
Quantization gatherParameters(GraphBuilder &graph, GatherOp gather, Quantization quantization) {
  auto axis = int64_t(gather.getAxis());
  Value indices = gather.getIndices()[0];
  if (quantization.block > 1 && quantization.axis == axis) {
    indices = graph.wrapIndex(graph.toIndices(indices), getShape(gather.getInput())[axis]);
    indices =
        graph.div(indices, graph.splat(double(std::exchange(quantization.block, 1)), indices));
  } else if (quantization.axis > axis) {
    quantization.axis += getRank(indices) - 1;
  }
  moveParameters(quantization, [&](Value parameter) {
    Shape shape = getShape(parameter);
    if (shape[axis] != 1)
      return graph.gather(parameter, indices, axis);
    shape.insert(shape.erase(shape.begin() + axis), getRank(indices), 1);
    return graph.reshape(parameter, shape);
  });
  return quantization;
}

/// The parameters after a reshape from `from` to `to`, if it keeps each axis along which they vary.
std::optional<Quantization> reshapeParameters(GraphBuilder &graph, ArrayRef<Dim> from,
                                              ArrayRef<Dim> to, Quantization quantization) {
  SmallVector<std::pair<size_t, size_t>> keptAxes;
  for (size_t axis : llvm::seq(from.size())) {
    if (!quantization.varies(int64_t(axis)))
      continue;
    auto same = llvm::find_if(llvm::seq(to.size()), [&](size_t other) {
      return to[other] == from[axis] &&
             product(to.take_front(other)) == product(from.take_front(axis));
    });
    if (same == llvm::seq(to.size()).end())
      return std::nullopt;
    keptAxes.emplace_back(axis, *same);
  }
  Quantization result = {quantization.scale, quantization.zero};
  for (auto [axis, other] : keptAxes)
    if (int64_t(axis) == quantization.axis) {
      result.block = quantization.block;
      result.axis = int64_t(other);
    }
  moveParameters(result, [&](Value parameter) {
    Shape shape(to.size(), 1);
    for (auto [axis, other] : keptAxes)
      shape[other] = getShape(parameter)[axis];
    return graph.reshape(parameter, shape);
  });
  return result;
}

/// The parameters of the result of `op`, if it could read the codes of `source`, which is its first
/// operand, and have its result dequantised instead.
std::optional<Quantization> findResultParameters(GraphBuilder &graph, Operation *op,
                                                 DequantizeOp source) {
  auto quantization = Quantization::of(source);
  if (auto transpose = dyn_cast<TransposeOp>(op)) {
    moveParameters(quantization, [&](Value parameter) {
      return graph.transpose(parameter, transpose.getPermutation());
    });
    quantization.axis = invert(transpose.getPermutation())[quantization.axis];
    return quantization;
  }
  if (auto gather = dyn_cast<GatherOp>(op); gather && gather.getIndices().size() == 1)
    return gatherParameters(graph, gather, quantization);

  if (auto reshape = dyn_cast<ReshapeOp>(op); reshape && getElementCount(reshape) != 0)
    return reshapeParameters(graph, getShape(source), getShape(reshape), quantization);

  auto isLikeSource = [&](Value operand) {
    auto other = operand.getDefiningOp<DequantizeOp>();
    return other && haveSameParameters(source, other) &&
           getElementType(other.getInput()) == getElementType(source.getInput());
  };
  auto pool = dyn_cast<PoolOp>(op);
  bool commutes = isa<RebindOp, SliceOp, GatherOp>(op) ||
                  (isa<ConcatOp>(op) && llvm::all_of(op->getOperands(), isLikeSource)) ||
                  (pool && pool.getKind() == PoolKind::Max && isStrictlyIncreasing(source) &&
                   !isNarrow(source.getInput().getType()));
  if (!commutes || !quantization.isPerTensor())
    return std::nullopt;
  return Quantization{quantization.scale, quantization.zero};
}

/// Rewrites `op(dequantize(codes))` as `dequantize(op(codes))`. Returns null if that is not the
/// same.
Value sink(GraphBuilder &graph, Operation *op, DequantizeOp source) {
  auto parameters = Quantization::of(source);
  // A dequantisation computes in `f32` and then casts, so it can give half precision itself.
  // Weights may also skip that rounding, as they do in a matmul.
  auto isF32OrHalf = [](Value value) { return widenHalf(getElementType(value)).isF32(); };
  if (auto cast = dyn_cast<CastOp>(op);
      cast && isF32OrHalf(cast) && isF32OrHalf(source) &&
      (getElementType(source).isF32() || matchConstant(getRearrangedValue(source.getInput()))))
    return dequantize(graph, source.getInput(), parameters, getElementType(cast));
  if (auto unary = dyn_cast<UnaryOp>(op);
      unary && unary.getKind() == UnaryKind::Relu && parameters.isPerTensor() &&
      isStrictlyIncreasing(source) && isByteInteger(source.getInput().getType()) &&
      getElementType(parameters.zero) == getElementType(source.getInput()))
    return dequantize(graph, graph.max(source.getInput(), parameters.zero), parameters,
                      getElementType(source));

  std::optional<Quantization> quantization = findResultParameters(graph, op, source);
  if (!quantization)
    return nullptr;
  Operation *copy = graph.builder.clone(*op);
  for (OpOperand &operand : copy->getOpOperands())
    if (auto dequantized = operand.get().getDefiningOp<DequantizeOp>())
      operand.set(dequantized.getInput());
  Value codes = copy->getResult(0);
  codes.setType(getTensorType(getShape(codes), getElementType(source.getInput())));
  return dequantize(graph, codes, *quantization, getElementType(source));
}

/// Rewrites `W x` as `(xᵀ Wᵀ)ᵀ` if `W` is one matrix of quantised weights, since only a right
/// operand stays narrow.
void moveWeightsRight(MatMulOp op) {
  auto isWeights = [](Value value) {
    auto source = getRearrangedValue(value).getDefiningOp<DequantizeOp>();
    return source && matchConstant(getRearrangedValue(source.getInput()));
  };
  Value matrix = op.getLhs();
  if (auto broadcast = matrix.getDefiningOp<BroadcastOp>())
    matrix = broadcast.getInput();
  Shape sizes(ArrayRef(getShape(op.getLhs())).take_back(2));
  if (op.getPacked() || !isWeights(matrix) || isWeights(op.getRhs()) ||
      getRank(op.getRhs()) != getRank(op) ||
      ArrayRef(getShape(matrix)).take_back(2) != ArrayRef(sizes) ||
      getElementCount(matrix) != product(sizes))
    return;
  IRRewriter rewriter(op);
  GraphBuilder graph(rewriter, op.getLoc());
  Value weights = graph.transposeMatrix(graph.reshape(matrix, sizes));
  rewriter.replaceOp(
      op, graph.transposeMatrix(graph.matmul(graph.transposeMatrix(op.getRhs()), weights)));
}

} // namespace

int64_t sinkDequantization(func::FuncOp function, const Target &target) {
  function.walk(moveWeightsRight);
  int64_t cancelled = 0;
  // One sweep suffices, since each op sees the dequantisations that were moved down to it.
  function.walk([&](Operation *op) {
    if (op->getNumOperands() == 0)
      return;
    IRRewriter rewriter(op);
    GraphBuilder graph(rewriter, op->getLoc());
    auto source = op->getOperand(0).getDefiningOp<DequantizeOp>();
    if (auto dequantization = dyn_cast<DequantizeOp>(op)) {
      simplifyZeroPoint(dequantization, graph);
    } else if (auto quantization = dyn_cast<QuantizeOp>(op)) {
      chooseSignedness(quantization, graph, target);
      if (source && source.getInput().getType() == quantization.getType() &&
          haveSameParameters(source, quantization) && isStrictlyIncreasing(source)) {
        rewriter.replaceOp(op, source.getInput());
        ++cancelled;
      }
    } else if (Value replacement = source ? sink(graph, op, source) : nullptr) {
      rewriter.replaceOp(op, replacement);
    }
  });
  llvm::for_each(function.getBody(), eraseDeadOps);
  return cancelled;
}

} // namespace dropforge
