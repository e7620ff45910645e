#include "dropforge/IR/Conventions.h"

#include "dropforge/IR/Symbols.h"

#include <set>

namespace dropforge {

FailureOr<Mode> getMode(ModuleOp module) {
  if (auto mode = module->getAttrOfType<ModeAttr>(modeAttrName))
    return mode.getValue();
  return emitError(module.getLoc(), "module has no 'df.mode'; expected inference or training");
}

FailureOr<func::FuncOp> getMain(ModuleOp module) {
  auto main = module.lookupSymbol<func::FuncOp>(mainName);
  if (!main || !main.getBody().hasOneBlock())
    return emitError(module.getLoc(), "module has no function '@main' of one block");
  return main;
}

bool isInVariant(Operation *op) {
  Operation *function = isa<func::FuncOp>(op) ? op : op->getParentOfType<func::FuncOp>();
  return function && function->hasAttr(variantAttrName);
}

SmallVector<func::FuncOp> getEntryPoints(ModuleOp module) {
  SmallVector<func::FuncOp> entries;
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() && !function.isExternal())
      entries.insert(function.getName() == mainName ? entries.begin() : entries.end(), function);
  return entries;
}

SmallVector<Dim> getSymbols(ModuleOp module) {
  SmallVector<Dim> symbols;
  for (func::FuncOp function : getEntryPoints(module))
    for (Type type : llvm::make_filter_range(function.getArgumentTypes(), isGraphTensor))
      for (const Dim &dim : getShape(type))
        if (const Atom *atom = dim.getAsAtom();
            atom && atom->isVariable() && !llvm::is_contained(symbols, dim))
          symbols.push_back(dim);
  for (const Dim &bound : getSymbolsBoundWithin(module))
    symbols.push_back(bound);
  return symbols;
}

Result Result::named(Value value, StringRef name) {
  return {value, NamedAttribute(nameAttrName, StringAttr::get(value.getContext(), name))};
}

Result Result::written(Value value, StateAttr state) {
  return {value, NamedAttribute(writesAttrName, state)};
}

SmallVector<Result> getResults(func::FuncOp function) {
  SmallVector<Result> results;
  for (auto [position, value] : llvm::enumerate(function.front().getTerminator()->getOperands())) {
    StateAttr state = getWrittenState(function, position);
    auto name = function.getResultAttrOfType<StringAttr>(position, nameAttrName);
    results.push_back(
        state ? Result::written(value, state)
              : Result::named(value, name ? name.str() : "output" + std::to_string(position)));
  }
  return results;
}

void setResults(func::FuncOp function, ArrayRef<Result> results) {
  Block &body = function.front();
  if (body.mightHaveTerminator())
    body.getTerminator()->erase();
  auto builder = OpBuilder::atBlockEnd(&body);
  auto values = llvm::map_to_vector(results, std::mem_fn(&Result::value));
  func::ReturnOp::create(builder, function.getLoc(), values);
  function.setType(builder.getFunctionType(body.getArgumentTypes(), ValueRange(values).getTypes()));
  function.setAllResultAttrs(llvm::map_to_vector(
      results, [&](const Result &result) { return builder.getDictionaryAttr(result.attribute); }));
}

std::vector<std::string> listResources(Operation *root, Mode mode) {
  std::set<std::string> names;
  root->walk([&](ResourceOpInterface op) {
    if (std::optional<Resource> resource = op.getResource(mode))
      names.emplace(stringifyResource(*resource));
  });
  return {names.begin(), names.end()};
}

} // namespace dropforge
