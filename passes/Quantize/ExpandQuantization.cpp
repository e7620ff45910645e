// The fallback for quantised arithmetic, which needs no kernel of its own. It is also the oracle
// for the integer kernels, since a module that is compiled without optimisation uses it.

#include "dropforge/IR/Autograd.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/IR/Quantization.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Quantize/Expansions.h"
#include "passes/Remarks.h"

namespace dropforge {

#define GEN_PASS_DEF_EXPANDQUANTIZATION
#include "dropforge/Passes/Passes.h.inc"

Value expand(QuantizeOp op, GraphBuilder &graph) {
  auto spread = [&](Value parameter) {
    return spreadParameter(graph, parameter, Quantization::of(op), getShape(op));
  };
  Value quotient = divideInOwnType(graph, op.getInput(), spread(op.getScale()));
  return graph.roundSaturate(quotient, spread(op.getZero()));
}

/// Dequantises `x`, which is the codes of `op` as floats.
static Value shiftAndScale(DequantizeOp op, Value x, GraphBuilder &graph) {
  auto spread = [&](Value parameter) {
    return spreadParameter(graph, graph.cast(parameter, getElementType(x)), Quantization::of(op),
                           getShape(op));
  };
  if (matchUniform(op.getZero()) != 0)
    x = graph.sub(x, spread(op.getZero()));
  return graph.cast(graph.mul(x, spread(op.getScale())), getElementType(op));
}

Value expand(DequantizeOp op, GraphBuilder &graph) {
  return shiftAndScale(op, graph.cast(op.getInput(), widenHalf(getElementType(op))), graph);
}

namespace {

/// Expands the dequantisation of codes that `rounding` has just made, with the straight-through
/// estimator as its gradient: the rounding counts as the identity, except where it saturates.
Value expandStraightThrough(DequantizeOp op, RoundSaturateOp rounding, GraphBuilder &graph) {
  Value x = rounding.getInput(), fixed = graph.create<DetachOp>(x);
  Value codes = graph.cast(graph.roundSaturate(fixed, rounding.getZero()), getElementType(x));
  Value unsaturated = graph.add(graph.unary(UnaryKind::Round, fixed),
                                graph.cast(rounding.getZero(), getElementType(x)));
  // This is zero, with the gradient of `x`.
  Value carrier =
      graph.keepWhere(graph.compare(Predicate::Eq, codes, unsaturated), graph.sub(x, fixed));
  return shiftAndScale(op, graph.cast(graph.add(codes, carrier), widenHalf(getElementType(op))),
                       graph);
}

/// The codes, the scales and the sums of `op`, from ordinary ops.
SmallVector<Value> expandBlocks(QuantizeBlocksOp op, GraphBuilder &graph) {
  Shape shape = getShape(op.getScale());
  auto axis = int64_t(shape.size());
  shape.push_back(int64_t(op.getBlock()));
  Value blocks = graph.reshape(op.getInput(), shape);
  Quantization each = fitMagnitude(graph, blocks, axis);
  Value codes = graph.roundSaturate(graph.div(blocks, each.scale), each.zero);
  Value sums = graph.reduce(ReduceKind::Sum, graph.cast(codes, graph.builder.getI32Type()), axis);
  sums = graph.mul(graph.cast(sums, getElementType(blocks)), each.scale);
  return {graph.reshape(codes, getShape(op.getCodes())), graph.squeeze(each.scale, axis),
          graph.squeeze(sums, axis)};
}

int64_t getMagnitude(Value codes) {
  auto [lowest, highest] = getIntegerRange(codes.getType());
  return std::max(-lowest, highest);
}

/// Builds the matmul or convolution over the indices [start, start + size) of the reduction depth,
/// in the float `type`.
using PartBuilder = function_ref<Value(const Dim &start, const Dim &size, Type type)>;

/// Builds an exact `i32` result for a reduction over `depth` indices, each of which adds at most
/// `largestTerm`. A float32 holds every integer up to 2^24, so the depth is split into parts whose
/// sums cannot exceed that. If the depth is symbolic, or needs too many parts, it is summed at once
/// in float64.
Value sumExactly(GraphBuilder &graph, const Dim &depth, const Dim &largestTerm,
                 PartBuilder buildPart) {
  constexpr int64_t mostParts = 64;
  Dim longest = floorDiv(1 << 24, max(largestTerm, 1));
  int64_t parts = longest == 0 ? 0 : ceilDiv(depth, longest).getStatic().value_or(0);
  // A library may transform its operands, which leaves a little rounding. Going through `i64` makes
  // a sum that is too large wrap around, as it does in the integer kernels.
  auto toIntegers = [&](Value part) {
    part = graph.unary(UnaryKind::Round, part);
    return graph.cast(getElementType(part).isF64() ? graph.toIndices(part) : part,
                      graph.builder.getI32Type());
  };
  if (parts < 1 || parts > mostParts)
    return toIntegers(buildPart(0, depth, graph.builder.getF64Type()));
  Value sum;
  for (int64_t number : llvm::seq(parts)) {
    Dim start = floorDiv(number * depth, parts);
    Value part = toIntegers(buildPart(start, floorDiv((number + 1) * depth, parts) - start,
                                      graph.builder.getF32Type()));
    sum = sum ? graph.add(part, sum) : part;
  }
  return sum;
}

Value expand(MatMulOp op, GraphBuilder &graph) {
  Value lhs = op.getLhs(), rhs = op.getRhs();
  return sumExactly(graph, getShape(lhs).back(), getMagnitude(lhs) * getMagnitude(rhs),
                    [&](const Dim &start, const Dim &size, Type type) {
                      Value left =
                          graph.cast(graph.narrow(lhs, getRank(lhs) - 1, start, size), type);
                      Value part = graph.matmul(
                          left, graph.cast(graph.narrow(rhs, getRank(rhs) - 2, start, size), type));
                      part.getDefiningOp<MatMulOp>().setExact(true);
                      return part;
                    });
}

/// Floats are padded with zeros, so the input is shifted by its `pad`, and the result corrected.
Value expand(ConvOp op, GraphBuilder &graph) {
  Value image = op.getInput(), filter = op.getFilter(), pad = op.getPad();
  int64_t last = getRank(filter) - 1;
  // The reduction is split by input channel. With groups, a part of each group's channels is not
  // one slice of the input, so a grouped convolution is never split.
  bool isSplit = op.getGroups() == 1;
  Dim channels = getShape(filter)[last - 1];
  Dim largestTerm =
      (isSplit ? 1 : channels) * op.getWindow().getTapCount() * UINT8_MAX * getMagnitude(filter);
  Value sums = sumExactly(
      graph, isSplit ? channels : 1, largestTerm,
      [&](const Dim &start, const Dim &size, Type type) {
        auto read = [&](Value codes, int64_t axis) {
          return graph.cast(isSplit ? graph.narrow(codes, axis, start, size) : codes, type);
        };
        Value input = read(image, last);
        if (pad)
          input = graph.sub(input, graph.cast(pad, type));
        Value part =
            graph.conv(input, read(filter, last - 1), op.getWindow(), int64_t(op.getGroups()));
        part.getDefiningOp<ConvOp>().setExact(true);
        return part;
      });
  if (!pad)
    return sums;
  Value totals = sumWeights(graph, filter, llvm::to_vector(llvm::seq(last)));
  return graph.add(sums, graph.mul(totals, graph.cast(pad, getElementType(sums))));
}

/// Such a conversion needs no gradient, and `--df-fuse-quantization` may keep its codes.
bool dequantizesWeights(Operation *op) {
  return isa<DequantizeOp>(op) && llvm::all_of(op->getOperands(), [](Value operand) {
           while (isa_and_nonnull<BroadcastOp, CastOp, ReshapeOp, SliceOp, TransposeOp>(
               operand.getDefiningOp()))
             operand = operand.getDefiningOp()->getOperand(0);
           return operand.getDefiningOp<ConstantOp>() != nullptr;
         });
}

Dim getDepth(MatMulOp op) { return getShape(op.getLhs()).back(); }
Dim getDepth(ConvOp op) { return product(ArrayRef(getShape(op.getFilter())).drop_back()); }

class ExpandQuantization : public impl::ExpandQuantizationBase<ExpandQuantization> {
public:
  using Base::Base;

  void runOnOperation() override {
    auto module = getOperation()->getParentOfType<ModuleOp>();
    if (ifTraining && !findTraining(module) && !module->hasAttr(directionAttrName))
      return;
    hasKernels = integerKernels && !getTarget(getOperation()).isGpu();
    getOperation().walk([&](Operation *op) {
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op->getLoc());
      TypeSwitch<Operation *>(op)
          .Case<QuantizeOp, DequantizeOp>([&](auto conversion) {
            if (ifTraining && dequantizesWeights(op))
              return;
            rewriter.replaceOp(op, expandConversion(conversion, graph));
            ++numConversions;
          })
          .Case([&](QuantizeBlocksOp blocks) {
            if (hasKernels && !ifTraining)
              return;
            rewriter.replaceOp(op, expandBlocks(blocks, graph));
            ++numConversions;
          })
          .Case<MatMulOp, ConvOp>([&](auto product) {
            if (!needsExpansion(product))
              return;
            rewriter.replaceOp(op, expand(product, graph));
            ++numProducts;
          });
    });
    llvm::for_each(getOperation().getBody(), eraseDeadOps);
  }

private:
  static Value expandConversion(QuantizeOp op, GraphBuilder &graph) { return expand(op, graph); }

  Value expandConversion(DequantizeOp op, GraphBuilder &graph) {
    auto rounding = op.getInput().getDefiningOp<RoundSaturateOp>();
    return rounding && getOperation().getName() == forwardName
               ? expandStraightThrough(op, rounding, graph)
               : expand(op, graph);
  }

  bool needsExpansion(auto op) const {
    if (ifTraining || op.getPacked() || isFloat(op.getType()) ||
        getElementType(op) == getElementType(op->getOperand(0)))
      return false;
    Dim depth = getDepth(op);
    if (!hasKernels || depth == 0)
      return true;
    if (depth.isStatic() && depth.getConstantTerm() <= maxDotDepth)
      return false;
    remark(op, [&] {
      return formatv("its integers are multiplied as floats: the integer kernels need a static "
                     "reduction depth of at most {0}, but it is {1}",
                     maxDotDepth, printable(depth.str()))
          .str();
    });
    return true;
  }

  bool hasKernels = false;
};

} // namespace
} // namespace dropforge
