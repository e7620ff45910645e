#include "dropforge/IR/Model.h"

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

SmallVector<Dim> getSymbols(func::FuncOp function) {
  SmallVector<Dim> symbols;
  for (Type type : llvm::make_filter_range(function.getArgumentTypes(), isGraphTensor))
    for (const Dim &dim : getShape(type))
      if (const Atom *atom = dim.getAsAtom();
          atom && atom->isVariable() && !llvm::is_contained(symbols, dim))
        symbols.push_back(dim);
  return symbols;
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

std::string withLocation(Location location, const Twine &message) {
  if (auto node = location->findInstanceOf<NameLoc>()) {
    auto opType = dyn_cast<NameLoc>(node.getChildLoc());
    return formatv("node {0} ({1}): {2}", quote(node.getName()),
                   opType ? printable(opType.getName()) : "unknown op", message.str());
  }
  if (auto position = location->findInstanceOf<FileLineColLoc>())
    return formatv("{0}:{1}:{2}: {3}", position.getFilename().getValue(), position.getLine(),
                   position.getColumn(), message.str());
  return message.str();
}

std::string quote(StringRef name) { return "'" + printable(name) + "'"; }

std::string formatNumber(double value) { return formatv("{0}", llvm::format("%g", value)); }

std::string printable(StringRef text) {
  std::string result;
  for (unsigned char c : text) {
    if (c < ' ' || c == 0x7f)
      result += formatv("\\x{0:x-2}", unsigned(c));
    else
      result += char(c);
  }
  return result;
}

} // namespace dropforge
