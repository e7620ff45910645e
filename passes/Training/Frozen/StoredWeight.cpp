#include "passes/Training/Frozen/StoredWeight.h"

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Quantization.h"
#include "passes/CPU/ExactHalves.h"

namespace dropforge {
namespace {

void followViews(ConstantOp constant, Value view, const ElementOrder &order,
                 SmallVectorImpl<WeightUse> &uses) {
  for (OpOperand &use : view.getUses()) {
    Operation *reader = use.getOwner();
    std::optional<ElementOrder> next;
    if (auto transpose = dyn_cast<TransposeOp>(reader))
      next = order.transpose(*getStatic(getShape(view)), transpose.getPermutation());
    else if (isa<ReshapeOp>(reader) && getStatic(getShape(reader->getResult(0))))
      next = order;
    if (next)
      followViews(constant, reader->getResult(0), *next, uses);
    else
      uses.push_back({constant.getValue(), &use, order});
  }
}

/// Splits the bytes of rows of micro-panels, which end in the four of one column, into codes that
/// follow each other along K.
Value splitFields(GraphBuilder &graph, Value words, Type type) {
  unsigned bits = type.getIntOrFloatBitWidth();
  Shape shape = getShape(words);
  shape.push_back(8 / bits);
  return graph.cast(graph.transposeMatrix(graph.reshape(unpackBits(graph, words, bits), shape)),
                    type);
}

/// Whether `op` reads a right operand of half precision as well as one of `f32`.
bool widensWeights(Operation *op) {
  return isa<BlockMatMulOp>(op) || (isa<MatMulOp, ConvOp>(op) && !op->hasAttr("microkernel"));
}

} // namespace

PackOp WeightUse::getPack() const {
  auto pack = dyn_cast<PackOp>(operand->getOwner());
  return pack && product(ArrayRef(getShape(pack)).drop_back(3)) == 1 &&
                 (pack.getDepth() == 1 || pack.getPacking().valuesPerElement > 1) &&
                 llvm::all_of(pack->getUsers(), widensWeights)
             ? pack
             : nullptr;
}

void findWeightUses(ConstantOp constant, SmallVectorImpl<WeightUse> &uses) {
  size_t first = uses.size();
  followViews(constant, constant, ElementOrder(constant.getValue().getNumElements()), uses);
  // The forward pass's use comes first.
  auto locate = [&](const WeightUse &use) {
    return constant->getBlock()->findAncestorOpInBlock(*use.operand->getOwner());
  };
  llvm::sort(llvm::drop_begin(uses, first), [&](const WeightUse &lhs, const WeightUse &rhs) {
    return locate(lhs) != locate(rhs) && locate(lhs)->isBeforeInBlock(locate(rhs));
  });
}

StoredWeight::StoredWeight(const WeightUse &primary)
    : value(primary.order.apply(HostTensor(primary.value))), order(primary.order),
      elementType(value.getElementType()) {
  PackOp pack = primary.getPack();
  if (!pack) {
    if (isSubByteInteger(elementType))
      value = packBits(value);
    return;
  }
  SmallVector<int64_t> shape = *getStatic(getShape(pack.getInput()));
  columns = shape.back();
  rows = value.getElementCount() / columns;
  packing = pack.getPacking();
  width = packing.getWidth(pack);
  value = *evaluate(pack, value.reshape(shape));
  value = value.reshape(value.getShape().take_back(3));
}

bool StoredWeight::narrow(const Target &target) {
  std::optional<HostTensor> half = width > 0 ? narrowExactly(value, target) : std::nullopt;
  if (half)
    value = *half;
  return half.has_value();
}

ElementsAttr StoredWeight::getAttribute() {
  if (!attribute)
    attribute = value.toAttribute();
  return attribute;
}

Value StoredWeight::unpack(GraphBuilder &graph) {
  Value stored = createConstant(graph);
  if (width == 0 && isSubByteInteger(elementType))
    return graph.narrow(
        graph.cast(unpackBits(graph, stored, elementType.getIntOrFloatBitWidth()), elementType), 0,
        0, llvm::product_of(order.getSizes()));
  if (width == 0)
    return stored;
  Dim panels = getShape(stored)[0], steps = getShape(stored)[1];
  if (packing.depth > 1)
    stored = splitFields(graph, graph.reshape(stored, {panels, steps, width, 4}), elementType);
  stored =
      graph.transpose(graph.reshape(stored, {panels, steps, width, packing.depth}), {1, 3, 0, 2});
  stored = graph.reshape(stored, {steps * packing.depth, panels * width});
  return graph.slice(stored, {0, 0}, {1, 1}, {rows, columns});
}

bool StoredWeight::isTransposeOfMatrix(const WeightUse &use) const {
  return width > 0 && getShape(use.operand->get()) == Shape{columns, rows} &&
         order.transpose({rows, columns}, {1, 0}) == use.order;
}

/// The bytes are gathered first, so that only the rows that are read are split into codes.
Value StoredWeight::gatherCodes(GraphBuilder &graph, GatherOp gather, const WeightUse &use) {
  Shape table = getShape(gather.getInput()), result = getShape(gather);
  auto bits = int64_t(elementType.getIntOrFloatBitWidth());
  if (gather.getAxis() != 0 || gather.getIndices().size() != 1 || table.size() != 2)
    return nullptr;
  if (width == 0 && use.order == order && mod(table[1] * bits, 8) == 0) {
    Value bytes = graph.reshape(createConstant(graph), {table[0], floorDiv(table[1] * bits, 8)});
    return graph.cast(unpackBits(graph, graph.gather(bytes, gather.getIndices(), 0), bits),
                      elementType);
  }
  if (packing.depth == 1 || !isTransposeOfMatrix(use))
    return nullptr;
  Value words = createConstant(graph);
  Dim panels = getShape(words)[0], steps = getShape(words)[1];
  words = graph.transpose(graph.reshape(words, {panels, steps, width, 4}), {0, 2, 1, 3});
  words = graph.narrow(graph.reshape(words, {panels * width, steps, 4}), 0, 0, columns);
  Value codes = splitFields(graph, graph.gather(words, gather.getIndices(), 0), elementType);
  result.back() = steps * packing.depth;
  return graph.narrow(graph.reshape(codes, result), getRank(gather) - 1, 0, rows);
}

StoredWeight::Access StoredWeight::redirect(const WeightUse &use) {
  Operation *reader = use.operand->getOwner();
  IRRewriter rewriter(reader);
  GraphBuilder graph(rewriter, reader->getLoc());
  if (PackOp pack = use.getPack(); pack && width > 0) {
    if (use.order == order && getShape(pack.getInput()).back() == columns &&
        pack.getPacking().depth == packing.depth && packing.getWidth(pack) == width) {
      rewriter.replaceOp(pack, graph.reshape(createConstant(graph), getShape(pack)));
      return Access::Prepacked;
    }
    if (isTransposeOfMatrix(use) && packing.depth == 1 &&
        llvm::all_of(pack->getUsers(), llvm::IsaPred<MatMulOp>)) {
      for (Operation *user : pack->getUsers())
        cast<MatMulOp>(user).setTransposed(true);
      rewriter.replaceOp(pack, createConstant(graph));
      return Access::Transposed;
    }
  }
  auto gather = use.operand->getOperandNumber() == 0 ? dyn_cast<GatherOp>(reader) : nullptr;
  if (gather && isSubByteInteger(elementType))
    if (Value codes = gatherCodes(graph, gather, use)) {
      rewriter.replaceOp(gather, codes);
      return Access::Other;
    }
  Value elements = unpack(graph);
  if (use.order != order)
    elements = use.order.apply(graph, order.undo(graph, elements));
  elements = graph.reshape(elements, getShape(use.operand->get()));
  // A gather widens only the rows that it reads.
  if (gather)
    rewriter.replaceOp(
        gather, graph.cast(graph.gather(elements, gather.getIndices(), int64_t(gather.getAxis())),
                           elementType));
  else
    use.operand->set(graph.cast(elements, elementType));
  return Access::Other;
}

void StoredWeight::describe(FrozenOp declaration, bool isFlipped) {
  declaration.setOriginal(declaration.getValue().getType());
  declaration.setValueAttr(getAttribute());
  declaration.setElement(elementType);
  declaration.setSizes(order.getSizes());
  declaration.setStrides(order.getStrides());
  declaration.setColumns(columns);
  declaration.setWidth(width);
  declaration.setFlipped(isFlipped);
}

} // namespace dropforge
