// Rewrites tensors of codes. A constant is done here in one tight loop, since it may be most of a
// model, and the general evaluator takes many times as long for each element.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Quantization.h"
#include "lib/Support/Arrays/SubByte.h"

namespace dropforge {
namespace {

/// The bits that turn a code of `type` into an unsigned one.
uint8_t getSignMask(Type type) {
  return isUnsigned(type) ? 0 : 1 << (type.getIntOrFloatBitWidth() - 1);
}

ArrayRef<uint8_t> getCodes(const HostTensor &dense) {
  return {reinterpret_cast<const uint8_t *>(dense.getBytes().data()), dense.getBytes().size()};
}

/// `codes - zero` as `i8`, or nothing if some difference does not fit. `zero` has one element, or
/// one for each column.
std::optional<HostTensor> subtractZero(const HostTensor &codes, const HostTensor &zero) {
  int64_t columns = codes.getShape().back();
  HostTensor dense = codes.dense(),
             zeros = zero.reshape(zero.getElementCount()).broadcast(columns).dense();
  HostTensor result(IntegerType::get(codes.getElementType().getContext(), 8), codes.getShape());
  uint8_t mask = getSignMask(codes.getElementType());
  const uint8_t *from = getCodes(dense).data(), *origins = getCodes(zeros).data();
  char *to = result.getMutableData();
  for (int64_t first = 0; first < codes.getElementCount(); first += columns) {
    bool fits = true;
    for (int64_t column = 0; column < columns; ++column) {
      int difference = (from[first + column] ^ mask) - (origins[column] ^ mask);
      fits &= difference >= INT8_MIN && difference <= INT8_MAX;
      to[first + column] = char(difference);
    }
    if (!fits)
      return std::nullopt;
  }
  return result;
}

} // namespace

Value flipSignedness(GraphBuilder &graph, Value codes) {
  unsigned bits = getElementType(codes).getIntOrFloatBitWidth();
  Type flipped = isUnsigned(codes.getType())
                     ? graph.builder.getIntegerType(bits)
                     : graph.builder.getIntegerType(bits, /*isSigned=*/false);
  int topBit = 1 << (bits - 1);
  // The flipped codes keep the order of their file, by which a frozen weight is found for export.
  if (auto transpose = codes.getDefiningOp<TransposeOp>(); transpose && matchConstant(codes))
    return graph.transpose(flipSignedness(graph, transpose.getInput()), transpose.getPermutation());
  std::optional<HostTensor> constant = matchConstant(codes);
  if (!constant) {
    Value bytes = graph.cast(codes, graph.builder.getIntegerType(8, /*isSigned=*/false));
    return graph.cast(graph.binary(BinaryKind::Xor, bytes, graph.splat(topBit, bytes)), flipped);
  }
  HostTensor dense = constant->dense(), result(flipped, dense.getShape());
  llvm::transform(getCodes(dense), result.getMutableData(),
                  [&](uint8_t code) { return code ^ topBit; });
  return graph.constant(result);
}

Value unpackBits(GraphBuilder &graph, Value bytes, unsigned bits) {
  if (bits == 8)
    return bytes;
  Type type = graph.builder.getIntegerType(bits, /*isSigned=*/false);
  Shape shape = getShape(bytes), fields = shape;
  fields.push_back(8 / bits);
  shape.back() = shape.back() * fields.back();
  if (std::optional<HostTensor> constant = matchConstant(bytes)) {
    HostTensor dense = constant->dense(), result(type, *getStatic(shape));
    widenSubByteElements(dense.getBytes().data(), bits,
                         {result.getMutableData(), size_t(result.getElementCount())});
    return graph.constant(result);
  }
  Value shifts = graph.cast(graph.mul(graph.iota(fields.back(), 0), bits), getElementType(bytes));
  Value repeated = graph.broadcast(graph.unsqueeze(bytes, getRank(bytes)), fields);
  return graph.reshape(graph.cast(graph.binary(BinaryKind::ShiftRight, repeated, shifts), type),
                       shape);
}

std::optional<double> matchUniform(Value value) {
  std::optional<HostTensor> constant = matchConstant(getRearrangedValue(value));
  if (!constant || constant->getElementCount() == 0)
    return std::nullopt;
  SmallVector<double> values = constant->compact().toFloats();
  return llvm::all_equal(values) ? std::optional(values.front()) : std::nullopt;
}

Codes centerWeights(GraphBuilder &graph, Codes weights) {
  Type type = getElementType(weights.values), i8 = graph.builder.getI8Type();
  if (type == i8 && (!weights.zero || matchUniform(weights.zero) == 0))
    return {weights.values, nullptr};
  Value zero = weights.zero ? weights.zero : graph.scalar(0, type);
  std::optional<HostTensor> codes = matchConstant(weights.values), origins = matchConstant(zero);
  if (codes && origins && codes->getElementCount() > 0 &&
      (origins->getElementCount() == 1 || origins->getElementCount() == origins->getShape().back()))
    if (std::optional<HostTensor> centered = subtractZero(*codes, *origins))
      return {graph.constant(*centered), nullptr};
  if (type.isUnsignedInteger(8))
    return {flipSignedness(graph, weights.values), flipSignedness(graph, zero)};
  return {graph.cast(weights.values, i8), graph.cast(zero, i8)};
}

Value subtractInShorts(GraphBuilder &graph, Codes codes) {
  Type i16 = graph.builder.getI16Type();
  return graph.sub(graph.cast(codes.values, i16), graph.cast(codes.zero, i16));
}

Value sumWeights(GraphBuilder &graph, Value weights, ArrayRef<int64_t> axes) {
  Type i32 = graph.builder.getI32Type();
  std::optional<HostTensor> constant = matchConstant(weights);
  if (!constant || !getElementType(weights).isSignlessInteger(8) ||
      int64_t(axes.size()) != getRank(weights) - 1 || constant->getElementCount() == 0)
    return graph.reduce(ReduceKind::Sum, graph.cast(weights, i32), axes);
  SmallVector<int64_t> shape(axes.size(), 1);
  int64_t columns = shape.emplace_back(constant->getShape().back());
  HostTensor dense = constant->dense(), result(i32, shape);
  const auto *from = reinterpret_cast<const int8_t *>(dense.getBytes().data());
  auto *sums = reinterpret_cast<uint32_t *>(result.getMutableData());
  for (int64_t first = 0; first < dense.getElementCount(); first += columns)
    for (int64_t column = 0; column < columns; ++column)
      sums[column] += uint32_t(int32_t(from[first + column]));
  return graph.constant(result);
}

} // namespace dropforge
