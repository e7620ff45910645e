#include "lib/Onnx/File/TensorReader.h"

#include "dropforge/IR/Conventions.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/Shapes/DimLimits.h"
#include "lib/Support/Arrays/Conversion.h"
#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/Arrays/SubByte.h"
#include "lib/Support/FileKinds.h"

#include <filesystem>

namespace dropforge {
namespace {

namespace fs = std::filesystem;
using Proto = onnx::TensorProto;

constexpr size_t highestRank = 32;
constexpr double largestTensorGiB = 256;
constexpr int64_t mostSparseBytes = int64_t(1) << 30;

/// A file packs these into bytes, from the low end on.
bool isPacked(Type type) { return isNarrow(type) && type.getIntOrFloatBitWidth() < 8; }

HostTensor unpackBits(const HostTensor &packed, Type type, ArrayRef<int64_t> shape) {
  HostTensor tensor(type, shape);
  widenSubByteElements(packed.getBytes().data(), type.getIntOrFloatBitWidth(),
                       {tensor.getMutableData(), size_t(tensor.getElementCount())});
  return tensor;
}

/// Some writers store true as 255.
HostTensor toZeroOrOne(const HostTensor &booleans) {
  HostTensor result(booleans.getElementType(), booleans.getShape());
  llvm::transform(booleans.getBytes(), result.getMutableData(), [](char c) { return c != 0; });
  return result;
}

int64_t countPackedBytes(Type type, ArrayRef<int64_t> shape) {
  return llvm::divideCeilSigned(llvm::product_of(shape) * type.getIntOrFloatBitWidth(), 8);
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

bool isWithin(const fs::path &path, const fs::path &folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// A link may lead only within the folder, or to the blobs of the Hugging Face cache that the
/// folder is a snapshot in.
fs::path locate(const fs::path &folder, const fs::path &relative) {
  std::error_code error;
  fs::path home = fs::canonical(folder / ".", error), path = fs::canonical(home / relative, error);
  if (error)
    refuse(DiagnosticCode::FileError, "cannot read its data from {0}: {1}",
           quote((folder / relative).string()), error.message());
  bool isInside = isWithin(path, home);
  for (fs::path above = home; above.has_relative_path(); above = above.parent_path())
    isInside |=
        above.filename() == "snapshots" && path.parent_path() == above.parent_path() / "blobs";
  if (!isInside)
    refuse("its data must be inside the model's folder, but {0} is a link to {1}",
           quote(relative.string()), quote(path.string()));
  if (!fs::is_regular_file(path))
    refuse("its data must be in a regular file, which {0} is not", quote(relative.string()));
  return path;
}

} // namespace

Type convertElementType(MLIRContext *context, int64_t code) {
  if (Type type = findElementType(context, code))
    return type;
  bool isKnown = code == int(code) && onnx::TensorProto_DataType_IsValid(int(code));
  refuse(DiagnosticCode::UnsupportedFeature, "the element type {0} is not supported",
         isKnown ? StringRef(onnx::TensorProto_DataType_Name(int(code))).lower()
                 : std::to_string(code));
}

void checkShape(ArrayRef<Dim> shape, Type elementType) {
  if (shape.size() > highestRank)
    refuse(DiagnosticCode::LimitExceeded, "a rank of {0} exceeds the limit of {1}", shape.size(),
           highestRank);
  checkFormulas(shape);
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

HostTensor packBits(const HostTensor &tensor) {
  Type type = tensor.getElementType();
  HostTensor elements = tensor.dense();
  if (!isPacked(type))
    return elements;
  HostTensor packed(IntegerType::get(type.getContext(), 8),
                    countPackedBytes(type, tensor.getShape()));
  size_t bits = type.getIntOrFloatBitWidth();
  auto *bytes = reinterpret_cast<uint8_t *>(packed.getMutableData());
  for (auto [position, element] : llvm::enumerate(elements.getBytes()))
    bytes[position * bits / 8] |= (element & llvm::maxUIntN(bits)) << (position * bits % 8);
  return packed;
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
  expandedBytes += count * bytes;
  if (expandedBytes > mostSparseBytes)
    refuse(DiagnosticCode::LimitExceeded,
           "the sparse tensors are too large: dense, they take {0} bytes, and the limit is {1}",
           expandedBytes, mostSparseBytes);
  // Each value has its position, or else its coordinates.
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

std::vector<std::string> TensorReader::listFiles() const {
  std::vector<std::string> names(files.keys().begin(), files.keys().end());
  llvm::sort(names);
  return names;
}

HostTensor TensorReader::takeElements(Proto &proto, Type type, ArrayRef<int64_t> shape) {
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

HostTensor TensorReader::read(const ArrayValue &array, Type type) {
  checkShape(llvm::to_vector_of<Dim>(array.shape), type);
  auto bytes = std::make_shared<std::string>(array.bytes);
  if (array.elementType != getElementName(type) &&
      !(isNarrow(type) && array.elementType == opaqueByte)) {
    const Element *from = findElement(array.elementType), *to = findElement(getOnnxNumber(type));
    if (!from || !isConvertible(from->type, to->type) || array.bytes.size() % from->getBytes() != 0)
      refuse("its constant must be {0}, but is {1}", to->name, printable(array.elementType));
    bytes->resize(array.bytes.size() / from->getBytes() * to->getBytes());
    convertElements(array.bytes, from->type, bytes->data(), to->type);
  }
  if (isPacked(type))
    for (char &element : *bytes)
      element = char(element & llvm::maxUIntN(type.getIntOrFloatBitWidth()));
  return view(type, array.shape, {{bytes->data(), bytes->size()}, bytes});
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
  fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == ".." ||
      StringRef(location).contains('\0'))
    refuse("its data must be inside the model's folder, but is at {0}", quote(location));

  std::shared_ptr<llvm::MemoryBuffer> &file = files[relative.string()];
  if (!file) {
    std::string path = locate(folder->str(), relative);
    auto mapped = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                              /*RequiresNullTerminator=*/false);
    if (!mapped)
      refuse(DiagnosticCode::FileError, "cannot read its data from {0}: {1}", quote(path),
             mapped.getError().message());
    file = std::move(*mapped);
    if (file->getBuffer().starts_with(gitLfsPrefix))
      refuse("its data's file {0} is a Git LFS pointer; fetch it with 'git lfs pull'",
             quote(location));
  }
  if (offset > file->getBufferSize() || length > file->getBufferSize() - offset)
    refuse("its data is {0} bytes at offset {1} of {2}, but that file is truncated at {3} bytes",
           length, offset, quote(location), file->getBufferSize());
  return {{file->getBufferStart() + offset, length}, file};
}

} // namespace dropforge
