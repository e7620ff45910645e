#include "dropforge/IR/Symbols.h"

#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "llvm/ADT/TypeSwitch.h"

namespace dropforge {
namespace {

void forEachSymbolIn(ArrayRef<Dim> dims, function_ref<void(const Dim &)> visit) {
  for (const Dim &dim : dims)
    dim.forEachVariable([&](const Atom &symbol) { visit(Dim(std::make_shared<Atom>(symbol))); });
}

/// Visits ops from last to first, so that an op whose only users are dead is found in the same
/// sweep. An op that binds a symbol is live if any later op mentions that symbol.
class DeadOpEraser {
public:
  explicit DeadOpEraser(bool hasDataDependentSymbols) : tracksSymbols(hasDataDependentSymbols) {}

  void sweep(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
      if (isDead(&op)) {
        op.erase();
      } else if (isa<ScanOp, WhileOp>(op)) {
        noteSymbols(&op);
        sweep(op.getRegion(0).front());
      } else if (tracksSymbols) {
        op.walk([&](Operation *inner) { noteSymbols(inner); });
      }
    }
  }

private:
  bool isDead(Operation *op) const {
    if (!isa<BindOp, ScanOp, WhileOp>(op))
      return isOpTriviallyDead(op);
    Shape bound = getSymbolsBoundAfter(op);
    return op->use_empty() && (bound.empty() || (!mayUseAny && !dependsOnAny(bound, used)));
  }

  void noteSymbols(Operation *op) {
    mayUseAny |= isa<OutlinedScanOp, OutlinedWhileOp>(op); // Its body is out of sight.
    forEachSymbol(op, [&](const Dim &symbol) { used.insert(symbol); });
  }

  bool tracksSymbols, mayUseAny = false;
  std::set<Dim> used;
};

} // namespace

Shape getSymbolsBoundAfter(Operation *op) {
  return TypeSwitch<Operation *, Shape>(op)
      .Case([](BindOp bind) { return Shape{bind.getSymbol()}; })
      .Case<WhileOp, OutlinedWhileOp>([](auto loop) { return Shape(loop.getFinals().getDims()); })
      .Default(Shape());
}

Shape getSymbolsBoundForBody(Operation *op) {
  return TypeSwitch<Operation *, Shape>(op)
      .Case<WhileOp, OutlinedWhileOp>([](auto loop) { return Shape(loop.getSizes().getDims()); })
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
  for (NamedAttribute attribute : op->getAttrDictionary())
    visitAttribute(attribute.getValue());
  for (Type type : llvm::make_filter_range(op->getResultTypes(), isGraphTensor))
    forEachSymbolIn(getShape(type), visit);
}

bool dependsOnAny(ArrayRef<Dim> dims, const std::set<Dim> &symbols) {
  bool found = false;
  forEachSymbolIn(dims, [&](const Dim &symbol) { found |= symbols.contains(symbol); });
  return found;
}

void eraseDeadOps(Block &block) {
  DeadOpEraser(!getSymbolsBoundWithin(block).empty()).sweep(block);
}

} // namespace dropforge
