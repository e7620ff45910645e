#include "lib/Onnx/File/TensorReader.h"

#include "dropforge/IR/Conventions.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/Shapes/DimLimits.h"
#include "lib/Support/Arrays/Conversion.h"
#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/Arrays/SubByte.h"

namespace dropforge {
namespace {

using Proto = onnx::TensorProto;

constexpr size_t highestRank = 32;
constexpr double largestTensorGiB = 256;
constexpr int64_t mostSparseBytes = int64_t(1) << 30;

/// Whether a file packs several elements of `type` into a byte, starting from the low bits. In
/// memory each element has a byte of its own.
bool isPacked(Type type) { return isNarrow(type) && type.getIntOrFloatBitWidth() < 8; }

HostTensor unpackBits(const HostTensor &packed, Type type, ArrayRef<int64_t> shape) {
  HostTensor tensor(type, shape);
  widenSubByteElements(packed.getBytes().data(), type.getIntOrFloatBitWidth(),
                       {tensor.getMutableData(), size_t(tensor.getElementCount())});
  return tensor;
}

/// Normalises booleans to 0 and 1. Some writers store true as 255.
HostTensor toZeroOrOne(const HostTensor &booleans) {
  HostTensor result(booleans.getElementType(), booleans.getShape());
  llvm::transform(booleans.getBytes(), result.getMutableData(), [](char c) { return c != 0; });
  return result;
}

int64_t countPackedBytes(Type type, ArrayRef<int64_t> shape) {
  return llvm::divideCeilSigned(llvm::product_of(shape) * type.getIntOrFloatBitWidth(), 8);
}

/// Reads a tensor from a typed field such as `int32_data`. Such a field keeps a narrower element in
/// the low bytes of each entry.
template <typename Field>
HostTensor readField(Type elementType, ArrayRef<int64_t> shape, const Field &field) {
  if (field.size() != llvm::product_of(shape))
    refuse("its shape has {0} elements, but its data has a length of {1}", llvm::product_of(shape),
           field.size());
  HostTensor tensor(elementType, shape);
  int64_t bytes = getElementBytes(elementType);
  for (auto [position, value] : llvm::enumerate(field))
    std::memcpy(tensor.getMutableData() + position * bytes, &value, bytes);
  return tensor;
}

} // namespace

Type convertElementType(MLIRContext *context, int64_t code) {
  if (Type type = findElementType(context, code))
    return type;
  bool isKnown = code == int(code) && onnx::TensorProto_DataType_IsValid(int(code));
  refuse(DiagnosticCode::UnsupportedType, "the element type {0} is not supported",
         isKnown ? StringRef(onnx::TensorProto_DataType_Name(int(code))).lower()
                 : std::to_string(code));
}

void checkShape(ArrayRef<Dim> shape, Type elementType) {
  if (shape.size() > highestRank)
    refuse(DiagnosticCode::LimitExceeded, "a rank of {0} exceeds the limit of {1}", shape.size(),
           highestRank);
  checkShapeFormulas(shape);
  double gibibytes = double(getElementBytes(elementType)) / (1 << 30);
  for (const Dim &dim : shape) {
    if (isKnownLess(dim, 0))
      refuse("the shape {0} has a negative size", toString(shape));
    gibibytes *= double(std::max<int64_t>(dim.getStatic().value_or(1), 1));
  }
  if (gibibytes > largestTensorGiB)
    refuse(DiagnosticCode::LimitExceeded,
           "a tensor of shape {0} is too large: it takes {1:f0} GiB, and the limit is {2:f0}",
           toString(shape), gibibytes, largestTensorGiB);
}

HostTensor TensorReader::take(Proto &proto) {
  Type type = convertElementType(context, proto.data_type());
  SmallVector<int64_t> shape(proto.dims().begin(), proto.dims().end());
  checkShape(llvm::to_vector_of<Dim>(shape), type);
  if (isBool(type))
    return toZeroOrOne(takeElements(proto, type, shape));
  if (!isPacked(type))
    return takeElements(proto, type, shape);
  return unpackBits(
      takeElements(proto, IntegerType::get(context, 8), countPackedBytes(type, shape)), type,
      shape);
}

HostTensor TensorReader::take(onnx::SparseTensorProto &proto) {
  HostTensor values = take(*proto.mutable_values()), indices = take(*proto.mutable_indices());
  SmallVector<int64_t> shape(proto.dims().begin(), proto.dims().end());
  checkShape(llvm::to_vector_of<Dim>(shape), values.getElementType());
  int64_t bytes = getElementBytes(values.getElementType()), count = llvm::product_of(shape);
  densifiedBytes += count * bytes;
  if (densifiedBytes > mostSparseBytes)
    refuse(DiagnosticCode::LimitExceeded,
           "the sparse tensors are too large: dense, they take {0} bytes, and the limit is {1}",
           densifiedBytes, mostSparseBytes);
  // The indices are either one row-major position for each value, or one row of coordinates.
  SmallVector<int64_t> extents = indices.getShape().size() == 1 ? SmallVector{count} : shape;
  if (!isInteger(indices.getElementType()) ||
      indices.getElementCount() != values.getElementCount() * int64_t(extents.size()))
    refuse("its {0} values need an integer index each", values.getElementCount());
  HostTensor dense(values.getElementType(), shape);
  SmallVector<int64_t> all = indices.toIntegers();
  for (const int64_t *next = all.data(); int64_t item : llvm::seq(values.getElementCount())) {
    int64_t position = 0;
    for (int64_t extent : extents) {
      if (*next < 0 || *next >= extent)
        refuse("its index {0} is out of range for a size of {1}", *next, extent);
      position = position * extent + *next++;
    }
    std::memcpy(dense.getMutableData() + position * bytes, &values.getBytes()[item * bytes], bytes);
  }
  return dense;
}

HostTensor TensorReader::takeElements(Proto &proto, Type type, ArrayRef<int64_t> shape) {
  if (proto.data_location() == Proto::EXTERNAL)
    return view(type, shape, external.map(proto, llvm::product_of(shape) * getElementBytes(type)));
  if (!proto.raw_data().empty()) {
    std::shared_ptr<std::string> raw(proto.release_raw_data());
    return view(type, shape, {{raw->data(), raw->size()}, raw});
  }
  switch (proto.data_type()) {
  case Proto::FLOAT:
    return readField(type, shape, proto.float_data());
  case Proto::DOUBLE:
    return readField(type, shape, proto.double_data());
  case Proto::INT64:
    return readField(type, shape, proto.int64_data());
  case Proto::UINT32:
  case Proto::UINT64:
    return readField(type, shape, proto.uint64_data());
  default:
    return readField(type, shape, proto.int32_data());
  }
}

HostTensor TensorReader::read(const ArrayValue &array, Type type) {
  checkShape(llvm::to_vector_of<Dim>(array.shape), type);
  auto bytes = std::make_shared<std::string>(array.bytes);
  if (array.elementType != getElementName(type) &&
      !(isNarrow(type) && array.elementType == opaqueByte)) {
    const Element *from = findElement(array.elementType), *to = findElement(getOnnxNumber(type));
    if (!from || !isConvertible(from->type, to->type) || array.bytes.size() % from->getBytes() != 0)
      refuse(DiagnosticCode::InvalidOption, "its constant must be {0}, but is {1}", to->name,
             printable(array.elementType));
    bytes->resize(array.bytes.size() / from->getBytes() * to->getBytes());
    convertElements(array.bytes, from->type, bytes->data(), to->type);
  }
  if (isPacked(type))
    for (char &element : *bytes)
      element = char(element & llvm::maxUIntN(type.getIntOrFloatBitWidth()));
  return view(type, array.shape, {{bytes->data(), bytes->size()}, bytes});
}

HostTensor TensorReader::view(Type elementType, ArrayRef<int64_t> shape, SharedBytes bytes) {
  int64_t elementBytes = getElementBytes(elementType);
  int64_t expected = llvm::product_of(shape) * elementBytes;
  if (int64_t(bytes.data.size()) != expected)
    refuse("its shape needs {0} bytes, but its data has {1}", expected, bytes.data.size());
  if (llvm::isAddrAligned(llvm::Align(elementBytes), bytes.data.data()))
    return {elementType, shape, bytes.data.data(), std::move(bytes.owner)};
  HostTensor aligned(elementType, shape);
  llvm::copy(bytes.data, aligned.getMutableData());
  return aligned;
}

} // namespace dropforge
