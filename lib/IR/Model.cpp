#include "dropforge/IR/Model.h"

#include "lib/Support/Text.h"

#include "dropforge/IR/Symbols.h"
#include "llvm/Support/Format.h"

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
  for (const Dim &late : getSymbolsBoundWithin(module))
    symbols.push_back(late);
  return symbols;
}

func::FuncOp getStep(Operation *op) {
  if (!isa<OutlinedScanOp, OutlinedWhileOp>(op))
    return nullptr;
  return SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
      op, op->getAttrOfType<FlatSymbolRefAttr>("step"));
}

TrainingOp findTraining(ModuleOp module) {
  auto found = module.getOps<TrainingOp>();
  return found.empty() ? nullptr : *found.begin();
}

func::FuncOp findTrainingFunction(ModuleOp module, StringRef name) {
  auto function = module.lookupSymbol<func::FuncOp>(name);
  return findTraining(module) && function && function.getBody().hasOneBlock() ? function : nullptr;
}

SmallVector<VariableOp> getParameters(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<VariableOp>(), [](VariableOp variable) {
    return variable.getKind() == VariableKind::Parameter;
  });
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

Location getNodeLocation(MLIRContext *context, StringRef name, StringRef opType) {
  return NameLoc::get(StringAttr::get(context, name),
                      NameLoc::get(StringAttr::get(context, opType)));
}

std::optional<StringRef> getNodeName(Location location) {
  if (auto node = location->findInstanceOf<NameLoc>())
    return node.getName().getValue();
  return std::nullopt;
}

std::optional<StringRef> getNodeOpType(Location location) {
  auto node = location->findInstanceOf<NameLoc>();
  return node ? getNodeName(node.getChildLoc()) : std::nullopt;
}

std::string withLocation(Location location, const Twine &message) {
  if (std::optional<StringRef> node = getNodeName(location))
    return formatv("node {0} ({1}): {2}", quote(*node),
                   printable(getNodeOpType(location).value_or("unknown op")), message.str());
  if (auto position = location->findInstanceOf<FileLineColLoc>())
    return formatv("{0}:{1}:{2}: {3}", position.getFilename().getValue(), position.getLine(),
                   position.getColumn(), message.str());
  return message.str();
}

std::string printable(StringRef name) { return text::printable(name); }

std::string quote(StringRef name) { return text::quote(name); }

std::string formatNumber(double value) { return formatv("{0}", llvm::format("%g", value)); }

} // namespace dropforge
