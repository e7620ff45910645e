// The dialect's registration, attributes and types.

#include "dropforge/IR/Model.h"
#include "lib/IR/Ops/Syntax.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace dropforge;

#include "dropforge/IR/Dialect.cpp.inc"
#include "dropforge/IR/Enums.cpp.inc"
#include "dropforge/IR/Interfaces.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "dropforge/IR/Attributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dropforge/IR/Types.cpp.inc"
#define GET_OP_CLASSES
#include "dropforge/IR/Ops.cpp.inc"

void DropforgeDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "dropforge/IR/Attributes.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "dropforge/IR/Types.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "dropforge/IR/Ops.cpp.inc"
      >();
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
  if (attribute.getName() == fusionAttrName)
    return expect(isa<FusionPatternAttr>(attribute.getValue()), "#df.fusion");
  if (attribute.getName() == slotsAttrName)
    return expect(isa<DimsAttr>(attribute.getValue()), "#df.dims");
  return success();
}

LogicalResult DropforgeDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                         unsigned argumentIndex,
                                                         NamedAttribute attribute) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (!function || attribute.getName() != defaultAttrName)
    return success();
  auto value = dyn_cast<ElementsAttr>(attribute.getValue());
  Type argumentType = function.getArgumentTypes()[argumentIndex];
  if (!value || value.getType() != argumentType)
    return op->emitError() << "the default of argument " << argumentIndex << " must be a constant "
                           << argumentType;
  return success();
}

LogicalResult DimsAttr::verifyEncoding(ArrayRef<int64_t> shape, Type,
                                       function_ref<InFlightDiagnostic()> emitError) const {
  auto matches = [](int64_t size, const Dim &dim) {
    return dim.isStatic() ? size >= 0 && dim == size : ShapedType::isDynamic(size);
  };
  if (!llvm::equal(shape, getDims(), matches))
    return emitError() << "dimensions " << toString(getDims())
                       << " do not match the tensor's shape";
  if (getStatic(getDims()))
    return emitError() << "a static shape takes no encoding";
  return success();
}

LogicalResult WindowAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 ArrayRef<int64_t> size, ArrayRef<int64_t> stride,
                                 ArrayRef<int64_t> dilation, Shape low, Shape high) {
  if (!llvm::all_equal({size.size(), stride.size(), dilation.size(), low.size(), high.size()}))
    return emitError() << "a window needs one size, stride, dilation and padding for each axis";
  for (int64_t value : llvm::concat<const int64_t>(size, stride, dilation))
    if (value < 1 || value > INT32_MAX)
      return emitError() << "a window's sizes, strides and dilations must be positive 32-bit "
                         << "integers, but one is " << value;
  for (const Dim &padding : llvm::concat<const Dim>(low, high))
    if (isKnownLess(padding, 0))
      return emitError() << "a window's padding must not be negative, but is " << padding.str();
  return success();
}

int64_t WindowAttr::getTapCount() const { return llvm::product_of(getSize()); }

int64_t WindowAttr::getSpan(size_t axis) const {
  return (getSize()[axis] - 1) * getDilation()[axis] + 1;
}

bool WindowAttr::isPadded() const {
  return llvm::any_of(llvm::concat<const Dim>(getLow(), getHigh()),
                      [](const Dim &padding) { return padding != 0; });
}

WindowAttr WindowAttr::withPadding(ArrayRef<Dim> low, ArrayRef<Dim> high) const {
  return get(getContext(), getSize(), getStride(), getDilation(), Shape(low), Shape(high));
}

Shape WindowAttr::getOutputSizes(ArrayRef<Dim> inputSizes, bool ceil) const {
  Shape sizes;
  for (auto [axis, size] : llvm::enumerate(inputSizes)) {
    Dim slack = size + getLow()[axis] + getHigh()[axis] - getSpan(axis);
    int64_t stride = getStride()[axis];
    sizes.push_back(ceil ? min(ceilDiv(slack, stride) + 1, ceilDiv(size + getLow()[axis], stride))
                         : floorDiv(slack, stride) + 1);
  }
  return sizes;
}
