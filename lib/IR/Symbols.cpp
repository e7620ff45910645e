#include "dropforge/IR/Symbols.h"

#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {
namespace {

void forEachSymbolIn(ArrayRef<Dim> dims, function_ref<void(const Dim &)> visit) {
  for (const Dim &dim : dims)
    dim.forEachVariable([&](const Atom &symbol) { visit(Dim(std::make_shared<Atom>(symbol))); });
}

/// Readers go first, so one sweep finds all. `used` gains the symbols of the ops that stay, if the
/// function has any late ones.
void sweep(Block &block, std::set<Dim> *used) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    bool isDead = isa<BindOp, ScanOp, WhileOp>(op)
                      ? op.use_empty() && !(used && dependsOnAny(getSymbolsBoundAfter(&op), *used))
                      : isOpTriviallyDead(&op);
    if (isDead) {
      op.erase();
      continue;
    }
    if (used)
      forEachSymbol(&op, [&](const Dim &symbol) { used->insert(symbol); });
    if (isa<ScanOp, WhileOp>(op))
      sweep(op.getRegion(0).front(), used);
  }
}

} // namespace

Shape getSymbolsBoundAfter(Operation *op) {
  return TypeSwitch<Operation *, Shape>(op)
      .Case([](BindOp bind) { return Shape{bind.getSymbol()}; })
      .Case<WhileOp, RepeatWhileOp>([](auto loop) { return Shape(loop.getFinals().getDims()); })
      .Default(Shape());
}

Shape getSymbolsBoundForBody(Operation *op) {
  return TypeSwitch<Operation *, Shape>(op)
      .Case<WhileOp, RepeatWhileOp>([](auto loop) { return Shape(loop.getSizes().getDims()); })
      .Default(Shape());
}

std::set<Dim> getSymbolsBoundWithin(Operation *root) {
  std::set<Dim> symbols;
  root->walk([&](Operation *op) {
    for (const Shape &bound : {getSymbolsBoundAfter(op), getSymbolsBoundForBody(op)})
      symbols.insert(bound.begin(), bound.end());
  });
  return symbols;
}

std::set<Dim> getSymbolsBoundWithin(Block &block) {
  std::set<Dim> symbols;
  for (Operation &op : block)
    symbols.merge(getSymbolsBoundWithin(&op));
  return symbols;
}

void forEachSymbol(Operation *op, function_ref<void(const Dim &)> visit) {
  auto visitAttribute = [&](Attribute attribute) {
    if (auto dims = dyn_cast<DimsAttr>(attribute))
      forEachSymbolIn(dims.getDims(), visit);
    if (auto window = dyn_cast<WindowAttr>(attribute)) {
      forEachSymbolIn(window.getLow(), visit);
      forEachSymbolIn(window.getHigh(), visit);
    }
  };
  for (NamedAttribute attribute : op->getAttrDictionary()) {
    visitAttribute(attribute.getValue());
    if (auto parameters = dyn_cast<DictionaryAttr>(attribute.getValue()))
      for (NamedAttribute parameter : parameters)
        visitAttribute(parameter.getValue());
  }
  for (Type type : llvm::make_filter_range(op->getResultTypes(), isGraphTensor))
    forEachSymbolIn(getShape(type), visit);
}

bool dependsOnAny(ArrayRef<Dim> dims, const std::set<Dim> &symbols) {
  bool found = false;
  forEachSymbolIn(dims, [&](const Dim &symbol) { found |= symbols.contains(symbol); });
  return found;
}

void eraseDeadOps(Block &block) {
  std::set<Dim> used;
  sweep(block, getSymbolsBoundWithin(block).empty() ? nullptr : &used);
}

} // namespace dropforge
