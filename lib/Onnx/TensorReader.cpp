#include "lib/Onnx/TensorReader.h"

#include "dropforge/IR/Model.h"
#include "lib/Onnx/Refusal.h"

#include <filesystem>

namespace dropforge {
namespace {

using Proto = onnx::TensorProto;

constexpr size_t highestRank = 32;
/// A formula can double with each node, and everything that handles it would slow down alike.
constexpr int mostSymbolsInSize = 100;
constexpr double largestTensorGiB = 256;

Type findElementType(MLIRContext *context, int64_t code) {
  Builder builder(context);
  switch (code) {
  case Proto::FLOAT:
    return builder.getF32Type();
  case Proto::DOUBLE:
    return builder.getF64Type();
  case Proto::FLOAT16:
    return builder.getF16Type();
  case Proto::BFLOAT16:
    return builder.getBF16Type();
  case Proto::BOOL:
    return builder.getI1Type();
  case Proto::INT8:
    return builder.getI8Type();
  case Proto::INT16:
    return builder.getI16Type();
  case Proto::INT32:
    return builder.getI32Type();
  case Proto::INT64:
    return builder.getI64Type();
  case Proto::UINT8:
    return builder.getIntegerType(8, /*isSigned=*/false);
  case Proto::UINT16:
    return builder.getIntegerType(16, /*isSigned=*/false);
  case Proto::UINT32:
    return builder.getIntegerType(32, /*isSigned=*/false);
  case Proto::UINT64:
    return builder.getIntegerType(64, /*isSigned=*/false);
  default:
    return nullptr;
  }
}

/// Reads one of the typed fields. They keep narrow elements in the low bytes of wider ones.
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
  refuse("the element type {0} is not supported",
         isKnown ? StringRef(onnx::TensorProto_DataType_Name(int(code))).lower()
                 : std::to_string(code));
}

void checkShape(ArrayRef<Dim> shape, Type elementType) {
  if (shape.size() > highestRank)
    refuse("a rank of {0} exceeds the limit of {1}", shape.size(), highestRank);
  double gibibytes = double(getElementBytes(elementType)) / (1 << 30);
  for (const Dim &dim : shape) {
    int symbols = 0;
    dim.forEachVariable([&](const Atom &) { ++symbols; });
    if (symbols > mostSymbolsInSize)
      refuse(
          "the formula for a size has {0} symbols, and the limit is {1}; fix dimensions with --dim",
          symbols, mostSymbolsInSize);
    if (isKnownLess(dim, 0))
      refuse("the shape {0} has a negative size", toString(shape));
    gibibytes *= double(std::max<int64_t>(dim.getStatic().value_or(1), 1));
  }
  if (gibibytes > largestTensorGiB)
    refuse("a tensor of shape {0} is too large: it takes {1:f0} GiB, and the limit is {2:f0}",
           toString(shape), gibibytes, largestTensorGiB);
}

HostTensor TensorReader::take(Proto &proto) {
  Type type = convertElementType(context, proto.data_type());
  SmallVector<int64_t> shape(proto.dims().begin(), proto.dims().end());
  checkShape(llvm::to_vector_of<Dim>(shape), type);
  if (proto.data_location() == Proto::EXTERNAL)
    return view(type, shape, mapExternal(proto, llvm::product_of(shape) * getElementBytes(type)));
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

HostTensor TensorReader::read(const ArrayValue &array) {
  for (int code : llvm::seq<int>(onnx::TensorProto_DataType_DataType_ARRAYSIZE))
    if (Type type = findElementType(context, code);
        type && getElementName(type) == array.elementType) {
      checkShape(llvm::to_vector_of<Dim>(array.shape), type);
      auto bytes = std::make_shared<std::string>(array.bytes);
      return view(type, array.shape, {{bytes->data(), bytes->size()}, bytes});
    }
  refuse("the element type {0} is not supported", array.elementType);
}

HostTensor TensorReader::view(Type elementType, ArrayRef<int64_t> shape, Bytes bytes) {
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

TensorReader::Bytes TensorReader::mapExternal(const Proto &proto, size_t expectedLength) {
  std::string location;
  size_t offset = 0, length = expectedLength;
  for (const onnx::StringStringEntryProto &entry : proto.external_data()) {
    size_t *number = entry.key() == "offset"   ? &offset
                     : entry.key() == "length" ? &length
                                               : nullptr;
    if (number && !llvm::to_integer(entry.value(), *number, 10))
      refuse("its external {0} must be a number, but is {1}", entry.key(), quote(entry.value()));
    if (entry.key() == "location")
      location = entry.value();
  }
  if (!folder)
    refuse("its data is in the file {0}; compile the model from its path, so that this is found",
           quote(location));
  // The check is on the name alone, since model caches link each file to a store elsewhere.
  std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..")
    refuse("its data must be inside the model's folder, but is at {0}", quote(location));

  std::shared_ptr<llvm::MemoryBuffer> &file = files[relative.string()];
  if (!file) {
    std::string path = std::filesystem::path(folder->str()) / relative;
    auto mapped = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                              /*RequiresNullTerminator=*/false);
    if (!mapped)
      refuse("cannot read its data from {0}: {1}", quote(path), mapped.getError().message());
    file = std::move(*mapped);
  }
  if (offset > file->getBufferSize() || length > file->getBufferSize() - offset)
    refuse("its data is {0} bytes at offset {1} of {2}, but that file is truncated at {3} bytes",
           length, offset, quote(location), file->getBufferSize());
  return {{file->getBufferStart() + offset, length}, file};
}

} // namespace dropforge
