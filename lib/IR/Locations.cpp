#include "dropforge/IR/Locations.h"

#include "lib/Support/Text.h"
#include "llvm/Support/Format.h"

namespace dropforge {

Location getNodeLocation(MLIRContext *context, StringRef name, StringRef opType) {
  return mlir::NameLoc::get(StringAttr::get(context, name),
                            mlir::NameLoc::get(StringAttr::get(context, opType)));
}

std::optional<StringRef> getNodeName(Location location) {
  if (auto node = location->findInstanceOf<mlir::NameLoc>())
    return node.getName().getValue();
  return std::nullopt;
}

std::optional<StringRef> getNodeOpType(Location location) {
  auto node = location->findInstanceOf<mlir::NameLoc>();
  return node ? getNodeName(node.getChildLoc()) : std::nullopt;
}

std::string withLocation(Location location, const Twine &message) {
  if (std::optional<StringRef> node = getNodeName(location))
    return formatv("node {0} ({1}): {2}", quote(*node),
                   printable(getNodeOpType(location).value_or("unknown op")), message.str());
  if (auto position = location->findInstanceOf<mlir::FileLineColLoc>())
    return formatv("{0}:{1}:{2}: {3}", position.getFilename().getValue(), position.getLine(),
                   position.getColumn(), message.str());
  return message.str();
}

std::string printable(StringRef name) { return text::printable(name); }

std::string quote(StringRef name) { return text::quote(name); }

std::string formatNumber(double value) { return formatv("{0}", llvm::format("%g", value)); }

} // namespace dropforge
