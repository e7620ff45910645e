#include "lib/Onnx/Training/UseTracer.h"

#include "dropforge/IR/Ops/BatchNorm.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Recurrent.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"

namespace dropforge {
namespace {

/// The attribute that lists which operands of an op are settings. It exists only in a trial import.
constexpr StringLiteral settingsAttrName = "df.settings";

Uses unite(Uses lhs, Uses rhs) {
  return {lhs.computed || rhs.computed, lhs.inspected || rhs.inspected, lhs.setting || rhs.setting,
          lhs.detached || rhs.detached};
}

/// Whether the operand only configures its op. A BatchNorm's running statistics always do.
bool isSetting(OpOperand &use) {
  constexpr unsigned firstStatistic = 3;
  Operation *op = use.getOwner();
  auto marked = op->getAttrOfType<mlir::DenseI64ArrayAttr>(settingsAttrName);
  return (marked && llvm::is_contained(marked.asArrayRef(), use.getOperandNumber())) ||
         (isa<BatchNormOp>(op) && use.getOperandNumber() >= firstStatistic);
}

/// Whether each element of the result is a copy of an operand's.
bool onlyMoves(Operation *op) {
  auto fusible = dyn_cast<FusibleOpInterface>(op);
  return isa<CastOp, SelectOp, GatherOp>(op) || isView(op) ||
         (fusible && llvm::is_contained({FusionPattern::Injective, FusionPattern::Broadcast},
                                        fusible.getFusionPattern()));
}

/// The transfer function: returns the uses of `operand` that follow from the `uses` of its op's
/// `result`.
Uses passBack(Uses uses, Value result, OpOperand &operand) {
  Operation *op = operand.getOwner();
  if (isa<DetachOp>(op))
    return {.detached = true};
  if (!uses.computed && !uses.inspected)
    return uses;
  if (isSetting(operand))
    return {.setting = true, .detached = uses.detached};
  bool leavesFloats = isFloat(operand.get().getType()) && !isFloat(result.getType());
  if (leavesFloats || !onlyMoves(op)) {
    uses.inspected = leavesFloats;
    uses.computed = !leavesFloats;
  }
  return uses;
}

} // namespace

void UseTracer::mark(Value constant, Origin origin) {
  if (auto op = constant.getDefiningOp<ConstantOp>()) {
    op->setAttr(tracedAttrName, Builder(op).getIndexAttr(int64_t(origins.size())));
    origins.push_back(origin);
  }
}

UseTracer::Origin UseTracer::getOrigin(Value value) const {
  if (auto read = value.getDefiningOp<ReadOp>())
    return {read.getState().getName().getValue(), nullptr};
  Operation *op = value.getDefiningOp();
  auto index = op ? op->getAttrOfType<mlir::IntegerAttr>(tracedAttrName) : nullptr;
  return index ? origins[index.getInt()] : Origin();
}

void UseTracer::noteSettings(Operation *op, ValueRange settings) {
  SmallVector<int64_t> numbers;
  for (OpOperand &use : op->getOpOperands())
    if (llvm::is_contained(llvm::map_range(settings, getViewedValue), getViewedValue(use.get())))
      numbers.push_back(use.getOperandNumber());
  if (!numbers.empty())
    op->setAttr(settingsAttrName, mlir::DenseI64ArrayAttr::get(op->getContext(), numbers));
}

void UseTracer::trace(ValueRange losses) {
  for (Value loss : losses)
    addUses(loss, {.computed = true});
  while (!worklist.empty()) {
    Value value = worklist.pop_back_val();
    visit(value, uses.at(value));
  }
  for (auto [value, own] : uses)
    if (Operation *op = value.getDefiningOp(); op && own.computed)
      noteLayer(op);
}

void UseTracer::addUses(Value value, Uses more) {
  Uses &known = uses[value];
  if (Uses all = unite(known, more); all != known && isGraphTensor(value.getType())) {
    known = all;
    worklist.push_back(value);
  }
}

void UseTracer::visit(Value value, Uses own) {
  Operation *op = value.getDefiningOp();
  if (auto [name, original] = getOrigin(value); original) {
    addUses(original, own);
  } else if (!name.empty()) {
    usesByName[name] = unite(usesByName[name], own);
  } else if (!op) {
    auto argument = cast<BlockArgument>(value);
    visitLoop(argument.getOwner()->getParentOp(), argument.getArgNumber(), true, own);
  } else if (op->getNumRegions() > 0) {
    visitLoop(op, cast<OpResult>(value).getResultNumber(), false, own);
  } else {
    for (OpOperand &operand : op->getOpOperands())
      if (isGraphTensor(operand.get().getType()))
        addUses(operand.get(), passBack(own, value, operand));
  }
}

/// Passes on the uses of a loop's result, or of an argument of its body, at `position`. A
/// loop-carried value may hold its initial value or the one that the body yields.
void UseTracer::visitLoop(Operation *loop, unsigned position, bool isArgument, Uses own) {
  if (isa<func::FuncOp>(loop))
    return;
  Block &body = loop->getRegion(0).front();
  auto scan = dyn_cast<ScanOp>(loop);
  bool isCarried = position < (scan ? scan.getCarried() : loop->getNumOperands());
  if (isCarried || isArgument)
    addUses(loop->getOperand(position), own);
  if (isCarried || !isArgument)
    addUses(body.getTerminator()->getOperand(position), own);
  // Every result of a `df.while` also depends on its condition, which is the first argument.
  if (!scan)
    addUses(body.getArgument(0), own);
}

Value UseTracer::skipMoves(Value value) const {
  while (Operation *op = value.getDefiningOp()) {
    if (Value original = getOrigin(value).original)
      value = original;
    else if (op->getNumOperands() == 1 && onlyMoves(op))
      value = op->getOperand(0);
    else
      break;
  }
  return value;
}

void UseTracer::noteLayer(Operation *op) {
  auto binary = dyn_cast<BinaryOp>(op);
  auto isEither = [&](BinaryKind first, BinaryKind second) {
    return binary && (binary.getKind() == first || binary.getKind() == second);
  };
  bool scales = isEither(BinaryKind::Mul, BinaryKind::Div);
  if (!scales && !isEither(BinaryKind::Add, BinaryKind::Sub) &&
      !isa<BatchNormOp, BatchNormTrainingOp, RecurrentOp>(op))
    return;
  auto getName = [&](Value value) { return getOrigin(skipMoves(value)).name; };
  StringRef weight;
  for (Value operand : op->getOperands())
    if (Operation *producer = skipMoves(operand).getDefiningOp();
        isa_and_nonnull<MatMulOp, ConvOp, ConvTransposeOp>(producer))
      weight = getName(producer->getOperand(1));
  auto recurrent = dyn_cast<RecurrentOp>(op);
  for (Value operand : op->getOperands())
    if (StringRef name = getName(operand);
        !name.empty() && (!recurrent || operand == recurrent.getBiases()))
      layers[name].push_back({op->getLoc(), weight, !scales});
}

SmallVector<UseTracer::Layer> UseTracer::findLayers(StringRef vector) const {
  // The iterations of an unrolled loop are copies of one node, and have its location.
  DenseSet<Location> seen;
  SmallVector<Layer> distinct = layers.lookup(vector);
  llvm::erase_if(distinct, [&](const Layer &layer) { return !seen.insert(layer.node).second; });
  return distinct;
}

} // namespace dropforge
