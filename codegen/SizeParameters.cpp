#include "codegen/SizeParameters.h"

#include "dropforge/IR/Types.h"
#include "mlir/IR/AttrTypeSubElements.h"

namespace dropforge {

/// Whether a parameter may stand for `dim`. The others keep their formulas, from which a schedule
/// proves such things as that a size is a multiple of the vector's.
static bool isOpaqueSize(const Dim &dim) {
  const Atom *atom = dim.getAsAtom();
  return atom &&
         llvm::is_contained({Atom::Symbol, Atom::DataDependentSize, Atom::Broadcast}, atom->kind);
}

SizeParameters::SizeParameters(ModuleOp module) {
  auto isTaken = [&](const Dim &symbol) { return symbol.getAsAtom()->name.starts_with(prefix); };
  for (SmallVector<Dim> symbols = getSymbols(module); llvm::any_of(symbols, isTaken);)
    prefix += "_";
}

Dim SizeParameters::getSymbol(size_t position) const {
  return Dim::dataDependentSize(prefix + std::to_string(position));
}

Shape SizeParameters::abstract(Operation *group) const {
  Shape sizes;
  auto toParameter = [&](const Dim &size) -> std::optional<Dim> {
    if (!isOpaqueSize(size))
      return std::nullopt;
    if (!llvm::is_contained(sizes, size))
      sizes.push_back(size);
    return getSymbol(llvm::find(sizes, size) - sizes.begin());
  };
  // The order of the symbols in a product depends on their names, so whole axes are numbered first.
  group->walk([&](Operation *op) {
    for (Type type : llvm::make_filter_range(op->getOperandTypes(), isGraphTensor))
      llvm::for_each(getShape(type), toParameter);
  });

  auto rewrite = [&](ArrayRef<Dim> dims) {
    return llvm::map_to_vector<4>(dims,
                                  [&](const Dim &dim) { return dim.substitute(toParameter); });
  };
  mlir::AttrTypeReplacer replacer;
  replacer.addReplacement([&](DimsAttr dims) {
    return std::pair(DimsAttr::get(dims.getContext(), rewrite(dims.getDims())), WalkResult::skip());
  });
  replacer.addReplacement([&](WindowAttr window) {
    Shape low = rewrite(window.getLow());
    return std::pair(window.withPadding(low, rewrite(window.getHigh())), WalkResult::skip());
  });
  replacer.addReplacement([&](RankedTensorType type) {
    return std::pair(getTensorType(rewrite(getShape(type)), type.getElementType()),
                     WalkResult::skip());
  });
  replacer.recursivelyReplaceElementsIn(group, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  return sizes;
}

} // namespace dropforge
