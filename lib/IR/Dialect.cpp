// The dialect's registration, and the rules of the attributes that it puts on other dialects' ops.

#include "dropforge/IR/Conventions.h"
#include "dropforge/IR/Registration.h"
#include "dropforge/IR/SessionState.h"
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

/// Checks the attributes of argument `position`, which is state, and that it has a result.
static LogicalResult verifySessionState(mlir::FunctionOpInterface function, unsigned position) {
  auto fail = [&] { return function.emitError() << "the state in argument " << position << " "; };
  ArrayRef<Type> types = function.getArgumentTypes();
  Type type = types[position];
  auto initial = function.getArgAttrOfType<DimsAttr>(position, stateAttrName);
  if (!isGraphTensor(type) || !initial || initial.getDims().size() != getShape(type).size())
    return fail() << "must be a tensor, with a #df.dims of its rank";
  size_t rank = initial.getDims().size();
  if (Attribute grows = function.getArgAttr(position, growsAttrName)) {
    auto axis = dyn_cast<mlir::IntegerAttr>(grows);
    if (!axis || !axis.getType().isSignlessInteger(64) || size_t(axis.getInt()) >= rank)
      return fail() << "has no axis " << grows << " to grow along";
  }
  size_t fromEnd = llvm::count_if(types.drop_front(position), isGraphTensor);
  if (fromEnd > 1 && !function.getArgAttr(position + 1, stateAttrName))
    return fail() << "must come after the inputs that are not state";
  ArrayRef<Type> results = function.getResultTypes();
  Type next = fromEnd <= results.size() ? results[results.size() - fromEnd] : nullptr;
  if (!next || !isGraphTensor(next) || getShape(next).size() != rank ||
      getElementTypeOrSelf(next) != getElementTypeOrSelf(type))
    return fail() << "needs a result of its rank and element type, at its position from the end";
  return success();
}

LogicalResult DropforgeDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                         unsigned argumentIndex,
                                                         NamedAttribute attribute) {
  auto function = dyn_cast<mlir::FunctionOpInterface>(op);
  if (function && (attribute.getName() == stateAttrName || attribute.getName() == growsAttrName))
    return verifySessionState(function, argumentIndex);
  if (!function || attribute.getName() != defaultAttrName)
    return success();
  auto value = dyn_cast<ElementsAttr>(attribute.getValue());
  Type argumentType = function.getArgumentTypes()[argumentIndex];
  if (!value || value.getType() != argumentType)
    return op->emitError() << "the default of argument " << argumentIndex << " must be a constant "
                           << argumentType;
  return success();
}
