#include "codegen/Builder/ElementEmitter.h"

#include "codegen/Builder/Bits.h"
#include "codegen/Builder/IndexMaps.h"
#include "codegen/Builder/Random.h"
#include "dropforge/IR/HostTensor.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Quantize.h"
#include "dropforge/IR/Ops/Sources.h"

namespace dropforge {

bool ElementEmitter::supports(Operation *op) {
  // A constant of one element becomes an immediate. Larger ones must be inputs of the kernel.
  if (isa<ConstantOp>(op))
    return getElementCount(op->getResult(0)) == 1;
  // A pack with a depth has loops of its own, which only store it.
  if (auto pack = dyn_cast<PackOp>(op); pack && pack.getDepth() > 1)
    return pack->hasOneUse() && pack->user_begin()->hasTrait<mlir::OpTrait::IsTerminator>() &&
           pack->user_begin()->getNumOperands() == 1;
  return isa<DimOp, IotaOp, UnaryOp, BinaryOp, CompareOp, SelectOp, CheckOp, CastOp,
             RoundSaturateOp, BroadcastOp, StretchOp, ReshapeOp, RebindOp, TransposeOp, SliceOp,
             PadOp, PackOp, ConcatOp, GatherOp, DropoutOp, RandomOp>(op);
}

Values ElementEmitter::computeResults(ArrayRef<Dim> index, ArrayRef<Dim> shape) {
  Values vectors;
  for (auto [tensor, buffer] : builder.getResults())
    vectors.push_back(
        getMath(tensor).toStorage(emit(tensor, reshapeIndex(index, shape, getShape(tensor)))));
  return vectors;
}

void ElementEmitter::store(ValueRange results, const Dim &position) {
  for (auto [vector, result] : llvm::zip_equal(results, builder.getResults()))
    builder.store(vector, result.second, position, lanes);
}

void ElementEmitter::storeResults(Operation *leadingOp, ArrayRef<Dim> index, Value vector) {
  define(leadingOp->getResult(0), vector);
  storeResults(index, getShape(leadingOp->getResult(0)));
}

Value ElementEmitter::emit(Value tensor, ArrayRef<Dim> index) {
  // A defined tensor is never needed at any index but the one that the schedule is at.
  if (Value vector = defined.lookup(tensor))
    return roundIfStored(tensor, vector);
  // Along an axis of size 1 the index can only be 0. Saying so lets equal elements be found in
  // `computed`, and makes the access uniform.
  Shape canonical(index);
  for (auto [position, size] : llvm::zip(canonical, getShape(tensor)))
    if (size == 1)
      position = 0;
  Value &vector = computed[{tensor.getAsOpaquePointer(), canonical}];
  if (!vector)
    vector = roundIfStored(tensor, compute(tensor, canonical));
  return vector;
}

Value ElementEmitter::roundIfStored(Value tensor, Value vector) {
  bool isStored = llvm::any_of(builder.getResults(), [&](const auto &result) {
    return getViewedValue(result.first) == tensor;
  });
  return isStored && !tensor.hasOneUse() ? getMath(tensor).round(vector) : vector;
}

Value ElementEmitter::compute(Value tensor, ArrayRef<Dim> index) {
  Arithmetic math = getMath(tensor);
  if (Value buffer = builder.getBuffer(tensor))
    return math.fromStorage(builder.load(buffer, linearize(index, getShape(tensor)), lanes));

  Operation *op = tensor.getDefiningOp();
  if (auto stretch = dyn_cast<StretchOp>(op))
    return computeStretch(stretch, index);
  if (std::optional<Shape> source = getSourceIndex(op, index))
    return isa<PadOp, PackOp>(op) ? computePadded(op, *source) : emit(op->getOperand(0), *source);
  auto emitOperands = [&] {
    return llvm::map_to_vector(op->getOperands(),
                               [&](Value operand) { return emit(operand, index); });
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](ConstantOp constant) { return computeConstant(constant); })
      .Case([&](DimOp dim) { return computeDim(dim, index); })
      .Case(
          [&](IotaOp iota) { return math.fromIndices(builder.emit(index[iota.getAxis()], lanes)); })
      .Case([&](UnaryOp unary) { return math.unary(unary.getKind(), emitOperands()[0]); })
      .Case([&](BinaryOp binary) { return computeBinary(binary, index); })
      .Case([&](CompareOp compare) {
        Values x = emitOperands();
        return getMath(compare.getLhs()).compare(compare.getPredicate(), x[0], x[1]);
      })
      .Case([&](SelectOp) {
        Values x = emitOperands();
        return math.select(x[0], x[1], x[2]);
      })
      .Case([&](CheckOp check) {
        Values x = emitOperands();
        // A fault reports a float as the bits of a double.
        Value reported = math.cast(x[0], isFloat(check.getType()) ? Type(builder.getF64Type())
                                                                  : builder.getI64Type());
        reported = builder.createOrFold<arith::BitcastOp>(
            cast<VectorType>(reported.getType()).clone(builder.getI64Type()), reported);
        return emitChecked(op, getMath(check.getCondition()).unary(UnaryKind::Not, x[1]), reported,
                           [&](ElementEmitter &) { return x[0]; });
      })
      .Case([&](CastOp cast) { return computeCast(cast, index); })
      .Case([&](RoundSaturateOp) {
        Values x = emitOperands();
        return math.roundSaturate(x[0], x[1]);
      })
      .Case([&](RandomOp random) { return emitUniform(builder, random, index, lanes); })
      .Case([&](DropoutOp dropout) {
        if (tensor == dropout.getMask())
          return emitDropoutMask(builder, dropout, index, lanes);
        Value scaled =
            math.mul(emit(dropout.getInput(), index), emitDropoutScale(builder, dropout, lanes));
        return math.select(emit(dropout.getMask(), index), scaled, math.splat(0, lanes.count));
      })
      .Case([&](ConcatOp concat) {
        Shape starts = {0};
        for (Value input : concat.getInputs())
          starts.push_back(starts.back() + getShape(input)[concat.getAxis()]);
        return computeConcat(concat, starts, 0, concat.getInputs().size(), index);
      })
      .Case([&](GatherOp gather) {
        int64_t lookupRank = getRank(gather.getIndices().front());
        Shape source(index.take_front(gather.getAxis()));
        source.resize(source.size() + gather.getIndices().size());
        llvm::append_range(source, index.drop_front(gather.getAxis() + lookupRank));
        return computeGather(gather, source, 0, index.slice(gather.getAxis(), lookupRank));
      });
}

Value ElementEmitter::computeConstant(ConstantOp op) {
  HostTensor value(op.getValue());
  return isFloat(op.getType()) ? getMath(op).splat(value.toFloats()[0], lanes.count)
                               : getMath(op).splatInteger(value.toIntegers()[0], lanes.count);
}

Value ElementEmitter::computeDim(DimOp op, ArrayRef<Dim> index) {
  Arithmetic math(builder, builder.getI64Type());
  // The tensor is a short list of sizes, so select among them all.
  Value position = builder.emit(linearize(index, getShape(op)), lanes),
        result = math.splat(0, lanes.count);
  for (auto [own, dim] : llvm::enumerate(op.getDims().getDims())) {
    Value isOwn =
        math.compare(Predicate::Eq, position, math.splatInteger(int64_t(own), lanes.count));
    result = math.select(isOwn, builder.emit(dim, lanes), result);
  }
  return math.cast(result, getElementType(op));
}

Value ElementEmitter::computeBinary(BinaryOp op, ArrayRef<Dim> index) {
  Arithmetic math = getMath(op);
  Value x = emit(op.getLhs(), index), y = emit(op.getRhs(), index);
  if (op.getKind() != BinaryKind::Div || isFloat(op.getType()))
    return math.binary(op.getKind(), x, y);
  Value isZero = math.compare(Predicate::Eq, y, math.splat(0, lanes.count));
  return emitChecked(op, isZero, builder.emit(0, lanes), [&](ElementEmitter &) {
    // An inactive lane passes the check even if it holds zero, and must not trap.
    return math.div(x, math.select(isZero, math.splat(1, lanes.count), y));
  });
}

Value ElementEmitter::computeCast(CastOp op, ArrayRef<Dim> index) {
  // Codes that are dequantised in the kernel that made them need never be integers.
  if (auto codes = op.getInput().getDefiningOp<RoundSaturateOp>();
      codes && getElementType(op).isF32()) {
    Value x = emit(codes.getInput(), index);
    return getMath(codes).roundSaturateAsFloat(x, emit(codes.getZero(), index));
  }
  return getMath(op).round(
      getMath(op.getInput()).cast(emit(op.getInput(), index), getElementType(op)));
}

Value ElementEmitter::computeStretch(StretchOp op, ArrayRef<Dim> index) {
  Shape source = *getSourceIndex(op, index), sizes = getShape(op.getInput());
  // A stride that is known only at run time would make each lane load by itself. So a branch
  // decides the axis that the lanes run along, whose elements are then contiguous or all the same.
  for (size_t axis : llvm::reverse(llvm::seq(index.size()))) {
    if (source[axis] == index[axis] || builder.isUniform(index[axis]))
      continue;
    auto readAt = [&](const Dim &position) {
      source[axis] = position;
      return emitNested([&](ElementEmitter &own) { return own.emit(op.getInput(), source); },
                        lanes.mask);
    };
    return builder.branch(
        builder.isLess(1, sizes[axis]), [&] { return readAt(index[axis]); },
        [&] { return readAt(0); })[0];
  }
  return emit(op.getInput(), source);
}

Value ElementEmitter::computePadded(Operation *op, ArrayRef<Dim> source) {
  Value input = op->getOperand(0);
  Shape inner = getShape(input), outer = getShape(op->getResult(0));
  Condition isInside;
  if (auto pad = dyn_cast<PadOp>(op)) {
    for (auto [position, low, size, padded] :
         llvm::zip(source, pad.getLow().getDims(), inner, outer)) {
      if (low != 0)
        requireLess(isInside, -1, position);
      if (low + size != padded)
        requireLess(isInside, position, size);
    }
  } else if (mod(inner.back(), outer.back()) != 0) {
    requireLess(isInside, source.back(), inner.back());
  }
  return emitWhere(isInside, input,
                   [&](ElementEmitter &inside) { return inside.emit(input, source); });
}

Value ElementEmitter::computeConcat(ConcatOp op, ArrayRef<Dim> starts, size_t first, size_t end,
                                    ArrayRef<Dim> index) {
  Dim position = index[op.getAxis()];
  if (end - first == 1) {
    Shape source(index);
    source[op.getAxis()] = position - starts[first];
    return emit(op.getInputs()[first], source);
  }
  size_t middle = (first + end) / 2;
  auto left = [&](ElementEmitter &part) {
    return part.computeConcat(op, starts, first, middle, index);
  };
  auto right = [&](ElementEmitter &part) {
    return part.computeConcat(op, starts, middle, end, index);
  };
  Condition isLeft, isRight;
  requireLess(isLeft, position, starts[middle]);
  if (!isLeft.perLane)
    return builder.branch(
        isLeft.uniform, [&] { return emitNested(left, lanes.mask); },
        [&] { return emitNested(right, lanes.mask); })[0];
  // A vector that straddles the boundary reads each side under its own mask.
  requireLess(isRight, starts[middle] - 1, position);
  auto emitBoth = [&] {
    Value fromLeft = emitWhere({nullptr, isLeft.perLane, builder.emitBool(false)}, op, left);
    Value fromRight =
        emitWhere({isRight.uniform, isRight.perLane, builder.emitBool(false)}, op, right);
    return Values{getMath(op).select(isLeft.perLane, fromLeft, fromRight)};
  };
  if (lanes.mask || !isRight.perLane)
    return emitBoth()[0];
  auto emitNotLeft = [&] {
    return builder.branch(isRight.inAll, [&] { return emitNested(right, nullptr); }, emitBoth);
  };
  return builder.branch(isLeft.inAll, [&] { return emitNested(left, nullptr); }, emitNotLeft)[0];
}

Value ElementEmitter::computeGather(GatherOp op, Shape source, size_t next, ArrayRef<Dim> lookup) {
  if (next == op.getIndices().size())
    return emit(op.getInput(), source);
  Value indices = op.getIndices()[next];
  Dim &position = source[op.getAxis() + next], size = getShape(op.getInput())[op.getAxis() + next];
  // Indices that only count along an axis need neither a load nor a check.
  if (auto iota = indices.getDefiningOp<IotaOp>();
      iota && isKnownLessOrEqual(getShape(iota)[iota.getAxis()], size)) {
    position = lookup[iota.getAxis()];
    return computeGather(op, source, next + 1, lookup);
  }

  Type i64 = builder.getI64Type();
  Arithmetic math(builder, i64), unsignedMath(builder, builder.getIntegerType(64, false));
  Value given = getMath(indices).cast(emit(indices, lookup), i64),
        limit = builder.emit(size, lanes);
  // A negative index counts from the end of the axis.
  Value wrapped = given;
  if (!isUnsigned(indices.getType()) && !op.getInBounds())
    wrapped = math.select(math.compare(Predicate::Lt, given, math.splat(0, lanes.count)),
                          math.add(given, limit), given);
  auto bindScalar = [&](Value scalar, const Dim &extent) {
    return builder.bind(arith::IndexCastOp::create(builder, builder.getIndexType(), scalar),
                        extent);
  };
  // If all lanes look up the same index, as for a row of an embedding table, bind it as a scalar,
  // so that the row is read with contiguous loads.
  auto isUniform = [&](const Dim &dim) { return builder.isUniform(dim); };
  bool isShared = llvm::all_of(lookup, isUniform);
  auto readEach = [&](ElementEmitter &own) {
    position = isShared ? bindScalar(vector::ExtractOp::create(builder, wrapped, 0), size)
                        : builder.bind(wrapped, size);
    if (op.getInBounds())
      return own.computeGather(op, source, next + 1, lookup);
    return own.emitChecked(
        op, unsignedMath.compare(Predicate::Le, limit, wrapped), given,
        [&](ElementEmitter &valid) { return valid.computeGather(op, source, next + 1, lookup); });
  };

  // The indices of a resize or of a padding usually lie within a vector or two from the first.
  Type type = getMath(op).getRegisterType();
  if (lookup.size() != 1 || &position != &source.back() || lanes.mask ||
      !builder.canPermute(type, lanes.count) || !builder.matchStride(lookup[0], lanes, 1) ||
      !llvm::all_of(ArrayRef(source).drop_back(), isUniform))
    return readEach(*this);
  Dim count = getShape(op).back();
  int64_t vectors = isKnownLessOrEqual(size, count) ? 1 : 2, span = vectors * lanes.count;
  if (isKnownLess(size, span) || isKnownLess(2 * count + 2, size))
    return readEach(*this);
  Value start = unsignedMath.binary(BinaryKind::Min, wrapped, builder.emit(size - span, lanes));
  Value first = vector::ExtractOp::create(builder, start, 0);
  Bits places =
      Bits(builder, wrapped) - vector::BroadcastOp::create(builder, start.getType(), first);
  auto readNearby = [&](ElementEmitter &own) {
    Dim origin = bindScalar(first, size);
    Bits narrow = places.to<arith::TruncIOp>(builder.getI32Type());
    auto read = [&](int64_t distance) {
      position = origin + distance + lanes.lane;
      return builder.permuteLanes(own.emit(op.getInput(), source), narrow);
    };
    Value low = read(0);
    return vectors == 1 ? low : Value(narrow.selectIfBelow(lanes.count, low, read(lanes.count)));
  };
  Value areNearby =
      vector::ReductionOp::create(builder, vector::CombiningKind::AND, places.isBelow(span));
  return builder.branch(
      builder.createOrFold<arith::AndIOp>(areNearby, builder.isLess(span - 1, size)),
      [&] { return emitNested(readNearby, nullptr); },
      [&] { return emitNested(readEach, nullptr); })[0];
}

void ElementEmitter::requireLess(Condition &condition, const Dim &lhs, const Dim &rhs) {
  auto conjoin = [&](Value &all, Value one) {
    all = all ? builder.createOrFold<arith::AndIOp>(all, one) : one;
  };
  // The test is `difference < 0`. Both quotients below are negative exactly if `difference` is. If
  // the bound falls between two vectors, one of the divisions cancels the lane variable, and a
  // scalar test then serves all lanes.
  Dim difference = lhs - rhs;
  for (const Dim &sign :
       {difference, floorDiv(difference, lanes.count), -1 - floorDiv(-1 - difference, lanes.count)})
    if (builder.isUniform(sign))
      return conjoin(condition.uniform, builder.isLess(sign, 0));
  Arithmetic math(builder, builder.getI64Type());
  Value differences = builder.emit(difference, lanes);
  Value holds = math.compare(Predicate::Lt, differences, math.splat(0, lanes.count));
  conjoin(condition.perLane, holds);
  // If the difference rises or falls along the lanes, its largest value is at one end.
  if (std::optional<Dim> first = builder.matchStride(difference, lanes, 1))
    conjoin(condition.inAll, builder.isLess(*first + lanes.count - 1, 0));
  else if (std::optional<Dim> largest = builder.matchStride(difference, lanes, -1))
    conjoin(condition.inAll, builder.isLess(*largest, 0));
  else
    conjoin(condition.inAll,
            vector::ReductionOp::create(builder, vector::CombiningKind::AND, holds));
}

Value ElementEmitter::emitWhere(const Condition &condition, Value tensor, Computation computation) {
  auto zeros = [&] { return Values{getMath(tensor).splat(0, lanes.count)}; };
  auto emitUnmasked = [&] { return emitNested(computation, lanes.mask); };
  auto emitMasked = [&] {
    Value mask = andActiveLanes(condition.perLane);
    auto masked = [&] {
      Value vector = emitNested(computation, mask)[0];
      return Values{getMath(tensor).select(mask, vector, zeros()[0])};
    };
    return builder.branch(builder.isAnyLane(mask), masked, zeros);
  };
  auto emitPerLane = [&] {
    if (!condition.perLane || lanes.mask)
      return condition.perLane ? emitMasked() : emitUnmasked();
    // Most vectors lie wholly inside, and need no mask.
    return builder.branch(condition.inAll, emitUnmasked, emitMasked);
  };
  return (condition.uniform ? builder.branch(condition.uniform, emitPerLane, zeros)
                            : emitPerLane())[0];
}

Value ElementEmitter::emitChecked(Operation *op, Value hasFailed, Value values,
                                  Computation computation) {
  hasFailed = andActiveLanes(hasFailed);
  auto report = [&] {
    Value reported = arith::SelectOp::create(builder, hasFailed, values, builder.emit(0, lanes));
    builder.reportFault(
        op, vector::ReductionOp::create(builder, vector::CombiningKind::MAXUI, reported));
    return Values{getMath(op->getResult(0)).splat(0, lanes.count)};
  };
  return builder.branch(builder.isAnyLane(hasFailed), report,
                        [&] { return emitNested(computation, lanes.mask); })[0];
}

Values ElementEmitter::emitNested(Computation computation, Value mask) {
  ElementEmitter nested = *this;
  nested.lanes.mask = mask;
  return {computation(nested)};
}

Value ElementEmitter::andActiveLanes(Value vector) {
  return lanes.mask ? arith::AndIOp::create(builder, vector, lanes.mask) : vector;
}

} // namespace dropforge
