#include "lib/Support/Arrays/Npy.h"

#include "lib/Support/Arrays/Elements.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <stdexcept>

namespace dropforge {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// The text after `'key':` in the header's dictionary.
std::string_view findValue(std::string_view header, const std::string &key) {
  size_t start = header.find_first_not_of(": ", header.find(':', header.find("'" + key + "'")));
  if (start == std::string_view::npos)
    throw std::runtime_error("the array's header is damaged: it has no '" + key + "'");
  return header.substr(start);
}

struct ElementType {
  const char *name;
  size_t bytes;
};

/// Reads a description such as `'<f4'`: a byte order, and then a type code.
ElementType parseElementType(std::string_view description) {
  std::string_view code =
      description.size() > 4 && description[4] == '\'' ? description.substr(2, 2) : "";
  // `ml_dtypes` saves float8_e5m2 as "f1", and all its other narrow types alike as "V1".
  if (code == "V1" || code == "f1")
    return {opaqueByte, 1};
  if (const Element *element = findElement(code, &Element::npyCode))
    return {element->name, element->getBytes()};
  if (description.substr(std::min<size_t>(2, description.size())).starts_with('O'))
    throw std::runtime_error("the array must hold real numbers or booleans, but holds pickled "
                             "Python objects, which are never read");
  std::string found(description.substr(0, std::min<size_t>(description.find(','), 20)));
  std::erase_if(found, [](unsigned char c) { return !std::isprint(c); });
  throw std::runtime_error("the array must hold real numbers or booleans, but has type " + found);
}

/// Reads a Python tuple such as `(2, 3)`. Python 2 wrote an `L` after each size.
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
  // Two bytes of version follow the magic, and then the header's length: two bytes in version 1,
  // and four in later ones.
  size_t lengthAt = magic.size() + 2, length = 0;
  size_t headerAt = lengthAt + (start.substr(magic.size()).starts_with('\1') ? 2 : 4);
  if (start.size() >= headerAt)
    std::memcpy(&length, &start[lengthAt], headerAt - lengthAt);
  if (start.size() < headerAt + length)
    throw std::runtime_error("the array is truncated in its header");
  std::string_view header = start.substr(headerAt, length);

  ElementType element = parseElementType(findValue(header, "descr"));
  std::vector<int64_t> shape = parseShape(findValue(header, "shape"));
  size_t expected = element.bytes, found = fileSize - headerAt - length;
  for (int64_t size : shape)
    if (__builtin_mul_overflow(expected, size, &expected))
      throw std::runtime_error("the array's shape is too large");
  if (found != expected)
    throw std::runtime_error("the array's shape needs " + std::to_string(expected) +
                             " bytes, but it has " + std::to_string(found));
  return {element.name,
          shape,
          element.bytes,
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
  const Element *element = findElement(array.elementType);
  std::string code = element ? element->npyCode : "V1";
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
