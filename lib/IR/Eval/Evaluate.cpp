#include "dropforge/IR/Evaluate.h"

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Quantize.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/Winograd.h"
#include "lib/IR/Eval/PackMatrix.h"
#include "lib/IR/Eval/ScalarArithmetic.h"
#include "lib/Support/Repack.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

namespace dropforge {
namespace {

/// Evaluates one op. Each function that `map` calls gets the address of the result's element as
/// `at[0]`, and those of the operands' elements after it.
class Evaluator {
public:
  Evaluator(RankedTensorType type, ArrayRef<HostTensor> operands)
      : shape(type.getShape()), elementType(type.getElementType()), operands(operands),
        inputType(operands.empty() ? elementType : operands.back().getElementType()), in(inputType),
        out(elementType), onIntegers(isInteger(inputType)), onUnsigned(isUnsigned(inputType)) {}

  using Result = std::optional<HostTensor>;

  Result run(ConstantOp op) { return HostTensor(op.getValue()); }

  Result run(DimOp op) {
    if (std::optional<SmallVector<int64_t>> values = getStatic(op.getDims().getDims()))
      return HostTensor::ofIntegers(elementType, shape, *values);
    return std::nullopt;
  }

  Result run(IotaOp op) {
    SmallVector<int64_t> line(shape.size(), 1);
    int64_t size = line[op.getAxis()] = shape[op.getAxis()];
    return HostTensor::ofIntegers(elementType, line, llvm::to_vector(llvm::seq(size)))
        .broadcast(shape);
  }

  Result run(UnaryOp op) {
    return mapUnlessRounded([&, kind = op.getKind()](ArrayRef<char *> at) {
      if (onIntegers)
        out.writeInteger(at[0], applyInteger(kind, in.readInteger(at[1]), onUnsigned));
      else
        writeFloat(at[0], applyFloat(kind, in.readFloat(at[1])));
    });
  }

  Result run(BinaryOp op) {
    if (onIntegers && op.getKind() == BinaryKind::Div &&
        llvm::is_contained(operands[1].compact().toIntegers(), 0))
      return std::nullopt;
    return mapUnlessRounded(
        [&, kind = op.getKind()](ArrayRef<char *> at) { combine(kind, at[0], at[1], at[2]); });
  }

  Result run(CompareOp op) {
    return map([&, predicate = op.getPredicate()](ArrayRef<char *> at) {
      if (onIntegers) {
        int64_t x = in.readInteger(at[1]), y = in.readInteger(at[2]);
        out.writeInteger(at[0], holds(predicate, isLess(x, y, onUnsigned), x == y));
      } else {
        double x = in.readFloat(at[1]), y = in.readFloat(at[2]);
        out.writeInteger(at[0], holds(predicate, x < y, x == y));
      }
    });
  }

  Result run(SelectOp) {
    return map([bytes = getElementBytes(elementType)](ArrayRef<char *> at) {
      std::copy_n(*at[1] ? at[2] : at[3], bytes, at[0]);
    });
  }

  Result run(CastOp op) {
    if (op.getElidable())
      return mapUnlessRounded([&](ArrayRef<char *> at) { writeFloat(at[0], in.readFloat(at[1])); });
    bool isExact = onIntegers && !(onUnsigned && isFloat(elementType));
    return map([&](ArrayRef<char *> at) {
      if (isExact)
        out.writeInteger(at[0], in.readInteger(at[1]));
      else if (onIntegers && !elementType.isF64()) // Going through a double would round twice.
        out.writeFloat(at[0], float(uint64_t(in.readInteger(at[1]))));
      else
        out.writeFloat(at[0], in.readFloat(at[1]));
    });
  }

  Result run(RoundSaturateOp) {
    auto [lowest, highest] = getIntegerRange(elementType);
    ElementCodec floats(operands[0].getElementType());
    return map([&](ArrayRef<char *> at) {
      double code = std::nearbyint(floats.readFloat(at[1])) + in.readFloat(at[2]);
      out.writeInteger(at[0],
                       code > double(lowest) ? int64_t(std::min(code, double(highest))) : lowest);
    });
  }

  Result run(BroadcastOp) { return operands[0].broadcast(shape); }
  Result run(ReshapeOp) { return operands[0].reshape(shape); }
  Result run(RebindOp) { return operands[0].reshape(shape); }
  Result run(BitcastOp) {
    return map([bytes = getElementBytes(elementType)](ArrayRef<char *> at) {
      std::copy_n(at[1], bytes, at[0]);
    });
  }
  Result run(TransposeOp op) { return operands[0].transpose(op.getPermutation()); }

  Result run(SliceOp op) {
    if (std::optional<SmallVector<int64_t>> start = getStatic(op.getStart().getDims()))
      return operands[0].slice(*start, op.getStep(), shape);
    return std::nullopt;
  }

  Result run(PadOp op) {
    std::optional<SmallVector<int64_t>> low = getStatic(op.getLow().getDims());
    if (!low)
      return std::nullopt;
    HostTensor result(elementType, shape);
    SmallVector<int64_t> step(shape.size(), 1);
    operands[0].copyTo(result.slice(*low, step, operands[0].getShape()));
    return result;
  }

  Result run(ConcatOp op) {
    HostTensor result(elementType, shape);
    auto axis = int64_t(op.getAxis());
    int64_t start = 0;
    for (const HostTensor &input : operands) {
      input.copyTo(result.narrow(axis, start, input.getShape()[axis]));
      start += input.getShape()[axis];
    }
    return result;
  }

  Result run(GatherOp op) {
    auto axis = int64_t(op.getAxis());
    auto indices = llvm::map_to_vector(operands.drop_front(), std::mem_fn(&HostTensor::toIntegers));
    // With the index axes flattened into the first of them, each lookup copies one slice.
    SmallVector<int64_t> flat(operands[0].getShape());
    std::fill_n(flat.begin() + axis, indices.size(), 1);
    flat[axis] = int64_t(indices[0].size());
    HostTensor result(elementType, flat);
    for (int64_t position : llvm::seq(flat[axis])) {
      HostTensor source = operands[0];
      for (auto [offset, values] : llvm::enumerate(indices)) {
        int64_t index = values[position], size = source.getShape()[axis + offset];
        if (index < (isUnsigned(operands[1 + offset].getElementType()) ? 0 : -size) ||
            index >= size)
          return std::nullopt;
        source = source.narrow(axis + int64_t(offset), index < 0 ? index + size : index, 1);
      }
      source.copyTo(result.narrow(axis, position, 1));
    }
    return result.reshape(shape);
  }

  Result run(PackOp op) { return packMatrix(operands[0], op.getPacking(), elementType, shape); }

  /// Transforms a constant filter, which is an image of one tile. Other images are not folded.
  Result run(WinogradInputOp op) {
    auto matrix = llvm::to_vector(op.getMatrix().getValues<double>());
    int64_t points = op.getMatrix().getType().getDimSize(0),
            side = op.getMatrix().getType().getDimSize(1), channels = shape.back();
    if (!elementType.isF32() ||
        operands[0].getShape().drop_back() != ArrayRef<int64_t>{1, side, side} ||
        llvm::product_of(shape.take_front(3)) != 1 || op.getLow() != ArrayRef<int64_t>{0, 0})
      return std::nullopt;
    HostTensor tile = operands[0].dense(), result(elementType, shape);
    transformWinogradFilter(matrix.data(), points, side, channels,
                            reinterpret_cast<const float *>(tile.getBytes().data()),
                            reinterpret_cast<float *>(result.getMutableData()));
    return result;
  }

  /// Float sums are left to kernels, which accumulate more precisely.
  Result run(ReduceOp op) {
    if (!onIntegers || operands[0].getElementCount() == 0)
      return std::nullopt;
    BinaryKind kind = getCombiner(op.getKind());
    HostTensor result(elementType, shape);
    if (kind == BinaryKind::Mul)
      HostTensor::ofIntegers(elementType, {}, 1).broadcast(shape).copyTo(result);
    else if (kind != BinaryKind::Add)
      operands[0]
          .slice(SmallVector<int64_t>(shape.size(), 0), SmallVector<int64_t>(shape.size(), 1),
                 shape)
          .copyTo(result);
    HostTensor::forEach({result.broadcast(operands[0].getShape()), operands[0]},
                        [&](ArrayRef<char *> at) { combine(kind, at[0], at[0], at[1]); });
    return result;
  }

private:
  void combine(BinaryKind kind, char *result, const char *x, const char *y) {
    if (onIntegers)
      out.writeInteger(result,
                       applyInteger(kind, in.readInteger(x), in.readInteger(y), onUnsigned));
    else
      writeFloat(result, applyFloat(kind, in.readFloat(x), in.readFloat(y)));
  }

  void writeFloat(char *result, double value) {
    out.writeFloat(result, value);
    hasRoundedHalf |= givesHalves && !std::isnan(value) && out.readFloat(result) != value;
  }

  /// Gives nothing if half precision would round a result, since `--df-widen-halves` will compute
  /// that op in `f32`.
  Result mapUnlessRounded(function_ref<void(ArrayRef<char *>)> visit) {
    HostTensor result = map(visit);
    return hasRoundedHalf ? Result() : result;
  }

  /// Computes each distinct element once: axes that all operands repeat along stay broadcast.
  HostTensor map(function_ref<void(ArrayRef<char *>)> visit) const {
    SmallVector<int64_t> distinct = getDistinctShape(operands);
    SmallVector<HostTensor> tensors = {HostTensor(elementType, distinct)};
    for (const HostTensor &operand : operands)
      tensors.push_back(operand.compact().broadcast(distinct));
    HostTensor::forEach(tensors, visit);
    return tensors[0].broadcast(shape);
  }

  ArrayRef<int64_t> shape;
  Type elementType;
  ArrayRef<HostTensor> operands;
  Type inputType;
  ElementCodec in, out;
  bool onIntegers, onUnsigned, givesHalves = isHalf(elementType), hasRoundedHalf = false;
};

} // namespace

std::optional<HostTensor> evaluate(Operation *op, ArrayRef<HostTensor> operands) {
  auto type = op->getNumResults() == 1 ? dyn_cast<RankedTensorType>(op->getResultTypes()[0])
                                       : RankedTensorType();
  if (!type || !isGraphTensor(type) || !type.hasStaticShape())
    return std::nullopt;
  return TypeSwitch<Operation *, std::optional<HostTensor>>(op)
      .Case<ConstantOp, DimOp, IotaOp, UnaryOp, BinaryOp, CompareOp, SelectOp, CastOp,
            RoundSaturateOp, BroadcastOp, ReshapeOp, RebindOp, BitcastOp, TransposeOp, SliceOp,
            PadOp, ConcatOp, GatherOp, PackOp, WinogradInputOp, ReduceOp>(
          [&](auto known) { return Evaluator(type, operands).run(known); })
      .Default(std::nullopt);
}

SmallVector<int64_t> getDistinctShape(ArrayRef<HostTensor> tensors) {
  SmallVector<int64_t> distinct(tensors.front().getShape().size(), 0);
  for (const HostTensor &tensor : tensors) {
    HostTensor compact = tensor.compact();
    for (auto [size, own] : llvm::zip(distinct, compact.getShape()))
      size = std::max(size, own);
  }
  return distinct;
}

std::optional<HostTensor> matchConstant(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_nonnull<ConstantOp>(op))
    return evaluate(op, {});
  if (isa_and_nonnull<BroadcastOp, ReshapeOp, TransposeOp>(op))
    if (std::optional<HostTensor> input = matchConstant(op->getOperand(0)))
      return evaluate(op, *input);
  return std::nullopt;
}

Value getRearrangedValue(Value value) {
  while (isa_and_nonnull<BroadcastOp, ReshapeOp, RebindOp, TransposeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

std::optional<double> matchSplat(Value value) {
  auto constant = getRearrangedValue(value).getDefiningOp<ConstantOp>();
  if (!constant || !isa<DenseElementsAttr>(constant.getValue()))
    return std::nullopt;
  HostTensor distinct = HostTensor(constant.getValue()).compact();
  return distinct.getElementCount() == 1 ? std::optional(distinct.toFloats()[0]) : std::nullopt;
}

} // namespace dropforge
