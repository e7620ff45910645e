#include "lib/Support/Arrays/TensorProto.h"

#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/Arrays/SubByte.h"

#include <protozero/pbf_reader.hpp>

namespace dropforge {
namespace {

using protozero::pbf_wire_type;

/// The field numbers of `TensorProto` in onnx.proto.
enum Field : uint8_t {
  Dims = 1,
  DataType = 2,
  FloatData = 4,
  Int32Data = 5,
  Int64Data = 7,
  Name = 8,
  RawData = 9,
  DoubleData = 10,
  Uint64Data = 11,
  ExternalData = 13,
};

/// Appends a repeated integer field, in either of protobuf's encodings: packed, or one at a time.
void readIntegers(protozero::pbf_reader &reader, std::vector<int64_t> &values) {
  if (reader.wire_type() == pbf_wire_type::varint)
    return values.push_back(reader.get_int64());
  if (reader.wire_type() != pbf_wire_type::length_delimited)
    throw protozero::unknown_pbf_wire_type_exception();
  for (int64_t value : reader.get_packed_int64())
    values.push_back(value);
}

/// Appends a field's raw bytes. Floats are little-endian on the wire, so they need no decoding.
void readBytes(protozero::pbf_reader &reader, std::string &bytes) {
  auto append = [&](auto word) { bytes.append(reinterpret_cast<char *>(&word), sizeof word); };
  if (reader.wire_type() == pbf_wire_type::fixed32)
    append(reader.get_fixed32());
  else if (reader.wire_type() == pbf_wire_type::fixed64)
    append(reader.get_fixed64());
  else if (reader.wire_type() == pbf_wire_type::length_delimited)
    bytes += reader.get_bytes();
  else
    throw protozero::unknown_pbf_wire_type_exception();
}

/// The fields of a serialised `TensorProto`, before they are checked.
struct Fields {
  explicit Fields(std::string_view message) {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      protozero::pbf_tag_type tag = reader.tag();
      isExternal |= tag == ExternalData;
      if (tag == Dims || tag == DataType)
        readIntegers(reader, tag == Dims ? shape : types);
      else if (tag == Int32Data || tag == Int64Data || tag == Uint64Data)
        readIntegers(reader, integers);
      else if (tag == Name || tag == FloatData || tag == DoubleData || tag == RawData)
        readBytes(reader, tag == Name ? name : bytes);
      else
        reader.skip();
    }
  }

  std::vector<int64_t> shape, types, integers;
  std::string name, bytes;
  bool isExternal = false;
};

ArrayValue toArray(Fields &fields) {
  const Element *element = findElement(fields.types[0]);
  if (!element)
    throw std::runtime_error("the tensor must hold real numbers or booleans, but has ONNX's type " +
                             std::to_string(fields.types[0]));
  if (fields.isExternal)
    throw std::runtime_error("the tensor must hold its data, but refers to another file");
  size_t bits = element->bits;
  for (int64_t size : fields.shape)
    if (size < 0 || __builtin_mul_overflow(bits, size, &bits))
      throw std::runtime_error("the tensor's shape is negative or too large");
  for (const int64_t &value : fields.integers)
    fields.bytes.append(reinterpret_cast<const char *>(&value), element->getBytes());
  if (size_t expected = bits / 8 + (bits % 8 != 0); fields.bytes.size() != expected)
    throw std::runtime_error("the tensor's shape needs " + std::to_string(expected) +
                             " bytes, but it has " + std::to_string(fields.bytes.size()));
  if (element->bits >= 8)
    return {element->name, fields.shape, std::move(fields.bytes)};
  std::string widened(bits / element->bits, '\0');
  widenSubByteElements(fields.bytes.data(), element->bits, widened);
  return {element->name, fields.shape, std::move(widened)};
}

} // namespace

std::optional<std::pair<std::string, ArrayValue>> decodeTensorProto(std::string_view bytes) {
  try {
    if (Fields fields(bytes); fields.types.size() == 1)
      return std::pair(fields.name, toArray(fields));
  } catch (const protozero::exception &) {
    return std::nullopt;
  }
  return std::nullopt;
}

} // namespace dropforge
