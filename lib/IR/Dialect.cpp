// The dialect's registration, and the rules of the attributes that it puts on other dialects' ops.

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Registration.h"
#include "lib/IR/Dim/DimSyntax.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace dropforge;

#include "dropforge/IR/Dialect.cpp.inc"
#include "dropforge/IR/Enums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dropforge/IR/Attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dropforge/IR/Types.cpp.inc"

void DropforgeDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dropforge/IR/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "dropforge/IR/Types.cpp.inc"
      >();
  Registration::applyAll(*this);
}

LogicalResult DropforgeDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  auto expect = [&](bool holds, StringRef kind) -> LogicalResult {
    if (holds)
      return success();
    return op->emitError() << attribute.getName() << " must be a " << kind << ", but is "
                           << attribute.getValue();
  };
  if (attribute.getName() == modeAttrName)
    return expect(isa<ModeAttr>(attribute.getValue()), "#df.mode");
  if (attribute.getName() == targetAttrName)
    return expect(isa<TargetAttr>(attribute.getValue()), "#df.target");
  if (attribute.getName() == fusionAttrName)
    return expect(isa<FusionPatternAttr>(attribute.getValue()), "#df.fusion");
  if (attribute.getName() == slotsAttrName)
    return expect(isa<DimsAttr>(attribute.getValue()), "#df.dims");
  return success();
}

LogicalResult DropforgeDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                         unsigned argumentIndex,
                                                         NamedAttribute attribute) {
  auto function = dyn_cast<mlir::FunctionOpInterface>(op);
  if (!function || attribute.getName() != defaultAttrName)
    return success();
  auto value = dyn_cast<ElementsAttr>(attribute.getValue());
  Type argumentType = function.getArgumentTypes()[argumentIndex];
  if (!value || value.getType() != argumentType)
    return op->emitError() << "the default of argument " << argumentIndex << " must be a constant "
                           << argumentType;
  return success();
}
