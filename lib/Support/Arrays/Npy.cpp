#include "lib/Support/Arrays/Npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <stdexcept>

namespace dropforge {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

struct ElementCode {
  std::string_view name, code;
  size_t getBytes() const { return code[1] - '0'; }
};

/// NumPy has no bfloat16. With the `ml_dtypes` package it saves one as two opaque bytes, and each
/// of the narrower types as one.
constexpr auto elementCodes = std::to_array<ElementCode>({{"float32", "f4"},
                                                          {"float64", "f8"},
                                                          {"float16", "f2"},
                                                          {"bfloat16", "V2"},
                                                          {"bool", "b1"},
                                                          {"int8", "i1"},
                                                          {"int16", "i2"},
                                                          {"int32", "i4"},
                                                          {"int64", "i8"},
                                                          {"uint8", "u1"},
                                                          {"uint16", "u2"},
                                                          {"uint32", "u4"},
                                                          {"uint64", "u8"},
                                                          {opaqueByte, "V1"},
                                                          {opaqueByte, "f1"}});

/// The text after `'key':` in the header's dictionary.
std::string_view findValue(std::string_view header, const std::string &key) {
  size_t start = header.find_first_not_of(": ", header.find(':', header.find("'" + key + "'")));
  if (start == std::string_view::npos)
    throw std::runtime_error("the array's header is damaged: it has no '" + key + "'");
  return header.substr(start);
}

ElementCode parseElementType(std::string_view description) {
  for (const ElementCode &element : elementCodes)
    if (description.size() > 4 && description.substr(2, 2) == element.code &&
        description[4] == '\'')
      return element;
  if (description.substr(std::min<size_t>(2, description.size())).starts_with('O'))
    throw std::runtime_error("the array must hold real numbers or booleans, but holds pickled "
                             "Python objects, which are never read");
  std::string found(description.substr(0, std::min<size_t>(description.find(','), 20)));
  std::erase_if(found, [](unsigned char c) { return !std::isprint(c); });
  throw std::runtime_error("the array must hold real numbers or booleans, but has type " + found);
}

std::vector<int64_t> parseShape(std::string_view text) {
  std::vector<int64_t> shape;
  for (size_t at = 0; (at = text.find_first_not_of("(, L", at)) < text.size();) {
    if (text[at] == ')')
      return shape;
    auto [end, error] = std::from_chars(&text[at], text.data() + text.size(), shape.emplace_back());
    if (error != std::errc() || shape.back() < 0)
      break;
    at = end - text.data();
  }
  throw std::runtime_error("the array's header is damaged: its shape is not a list of sizes");
}

std::string toRowMajor(const std::string &columnMajor, const std::vector<int64_t> &shape,
                       size_t bytes) {
  std::string result(columnMajor.size(), '\0');
  for (size_t source = 0; source < result.size() / bytes; ++source) {
    size_t rest = source, target = 0;
    for (int64_t size : shape) {
      target = target * size + rest % size;
      rest /= size;
    }
    std::memcpy(&result[target * bytes], &columnMajor[source * bytes], bytes);
  }
  return result;
}

} // namespace

bool isNpy(std::string_view start) { return start.starts_with(magic); }

NpyHeader decodeNpyHeader(std::string_view start, size_t fileSize) {
  if (!isNpy(start))
    throw std::runtime_error("this is not an array in NumPy's .npy format");
  size_t lengthAt = magic.size() + 2, length = 0;
  size_t headerAt = lengthAt + (start.substr(magic.size()).starts_with('\1') ? 2 : 4);
  if (start.size() >= headerAt)
    std::memcpy(&length, &start[lengthAt], headerAt - lengthAt);
  if (start.size() < headerAt + length)
    throw std::runtime_error("the array is truncated in its header");
  std::string_view header = start.substr(headerAt, length);

  ElementCode element = parseElementType(findValue(header, "descr"));
  std::vector<int64_t> shape = parseShape(findValue(header, "shape"));
  size_t expected = element.getBytes(), found = fileSize - headerAt - length;
  for (int64_t size : shape)
    if (__builtin_mul_overflow(expected, size, &expected))
      throw std::runtime_error("the array's shape is too large");
  if (found != expected)
    throw std::runtime_error("the array's shape needs " + std::to_string(expected) +
                             " bytes, but it has " + std::to_string(found));
  return {std::string(element.name),
          shape,
          element.getBytes(),
          headerAt + length,
          findValue(header, "descr")[1] == '>',
          findValue(header, "fortran_order").starts_with("True")};
}

ArrayValue decodeNpy(std::string file) {
  NpyHeader header = decodeNpyHeader(file, file.size());
  file.erase(0, header.dataOffset);
  if (header.isBigEndian)
    for (size_t at = 0; at < file.size(); at += header.elementBytes)
      std::reverse(&file[at], &file[at] + header.elementBytes);
  if (header.isColumnMajor)
    file = toRowMajor(file, header.shape, header.elementBytes);
  return {header.elementType, header.shape, std::move(file)};
}

std::string encodeNpy(const ArrayValue &array) {
  const auto *element = std::ranges::find(elementCodes, array.elementType, &ElementCode::name);
  std::string code(element == elementCodes.end() ? "V1" : element->code);
  std::string header = "{'descr': '<" + code + "', 'fortran_order': False, 'shape': (";
  for (int64_t size : array.shape)
    header += std::to_string(size) + ",";
  header += ")}";
  // The data starts at a multiple of 64 bytes.
  header.append(63 - (magic.size() + 4 + header.size()) % 64, ' ') += '\n';
  std::string preamble = {1, 0, char(header.size() % 256), char(header.size() / 256)};
  return std::string(magic) + preamble + header + array.bytes;
}

} // namespace dropforge
