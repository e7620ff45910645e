#include "lib/Support/Arrays/Safetensors.h"

#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/FileKinds.h"
#include "lib/Support/PendingFile.h"
#include "lib/Support/Text.h"

#include <nlohmann/json.hpp>

#include <cstring>
#include <optional>
#include <utility>

#include <sys/mman.h>
#include <sys/stat.h>

namespace dropforge {
namespace {

using nlohmann::json;

constexpr std::string_view metadataKey = "__metadata__";

const Element &getElement(const TensorToStore &tensor) {
  const Element *element = findElement(tensor.elementType);
  if (!element || !*element->safetensorsCode)
    throw std::runtime_error("safetensors cannot hold " + text::quote(tensor.name) + ", which is " +
                             tensor.elementType);
  return *element;
}

/// The size of a tensor whose elements have that many `bytes`. Nothing if a size is negative, or if
/// the product overflows.
std::optional<size_t> countBytes(const std::vector<int64_t> &shape, size_t bytes) {
  for (int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
      return std::nullopt;
  return bytes;
}

StoredTensor parseTensor(const std::string &name, const json &entry, std::string_view data) {
  auto fail = [&](const std::string &problem) {
    throw std::runtime_error("the tensor " + text::quote(name) + " " + problem);
  };
  auto code = entry.at("dtype").get<std::string>();
  const Element *element = findElement(code, &Element::safetensorsCode);
  if (!element)
    fail("has the type " + text::quote(code) + ", which is not supported");
  auto shape = entry.at("shape").get<std::vector<int64_t>>();
  auto [begin, end] = entry.at("data_offsets").get<std::array<size_t, 2>>();
  if (begin > end || countBytes(shape, element->getBytes()) != end - begin)
    fail("is damaged: its shape does not match its bytes");
  if (end > data.size())
    fail("lies past the end of the file, which is truncated");
  return {element->name, shape, data.substr(begin, end - begin)};
}

} // namespace

SafetensorsFile::SafetensorsFile(std::string name, std::optional<std::string_view> copy)
    : path(std::move(name)) {
  try {
    bytes = copy ? *copy : map();
    parse(bytes);
  } catch (const json::exception &) {
    throw std::runtime_error(path + ": the safetensors header is damaged");
  } catch (const std::runtime_error &error) {
    throw std::runtime_error(path + ": " + error.what());
  }
}

std::string_view SafetensorsFile::map() {
  std::unique_ptr<FILE, int (*)(FILE *)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  struct stat status = {};
  if (!file || fstat(fileno(file.get()), &status) != 0)
    throw std::runtime_error(std::strerror(errno));
  if (!S_ISREG(status.st_mode) || status.st_size == 0)
    throw std::runtime_error(S_ISREG(status.st_mode) ? "the file is empty"
                                                     : "this is not a regular file");
  size_t length = status.st_size;
  void *address = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (address == MAP_FAILED)
    throw std::runtime_error(std::strerror(errno));
  mapping.reset(address, [length](void *start) { munmap(start, length); });
  return {static_cast<const char *>(address), length};
}

void SafetensorsFile::parse(std::string_view contents) {
  uint64_t length = 0;
  if (!isSafetensors(contents)) {
    std::optional<FileKind> kind = guessFileKind(contents);
    throw std::runtime_error("this is " + (kind ? std::string(kind->name) + ", and " : "") +
                             "not a safetensors file");
  }
  std::memcpy(&length, contents.data(), sizeof length);
  contents.remove_prefix(sizeof length);
  if (length > contents.size())
    throw std::runtime_error("the file is truncated in its header");
  // Deep nesting in a damaged file would overflow the stack.
  auto limitDepth = [](int depth, json::parse_event_t, const json &) {
    constexpr int deepest = 8;
    if (depth > deepest)
      throw std::runtime_error("the safetensors header is damaged: it nests too deeply");
    return true;
  };
  json header = json::parse(contents.substr(0, length), limitDepth);
  for (const auto &[name, entry] : header.items()) {
    if (name != metadataKey)
      tensors[name] = parseTensor(name, entry, contents.substr(length));
    else if (!entry.is_null())
      metadata = entry.get<Metadata>();
  }
}

void writeSafetensors(const std::string &path, const std::vector<TensorToStore> &tensors,
                      const Metadata &metadata) {
  // With the widest types first, every tensor is aligned.
  std::multimap<size_t, const TensorToStore *, std::greater<>> ordered;
  for (const TensorToStore &tensor : tensors)
    ordered.emplace(getElement(tensor).getBytes(), &tensor);
  json header = {{metadataKey, metadata}};
  size_t end = 0;
  for (auto [bytes, tensor] : ordered) {
    size_t begin = std::exchange(end, end + countBytes(tensor->shape, bytes).value_or(0));
    header[tensor->name] = {{"dtype", getElement(*tensor).safetensorsCode},
                            {"shape", tensor->shape},
                            {"data_offsets", {begin, end}}};
  }
  std::string encoded;
  try {
    encoded = header.dump();
  } catch (const json::exception &) {
    throw std::runtime_error("cannot write " + path + ": a name is not valid UTF-8");
  }
  uint64_t length = (encoded.size() + 7) / 8 * 8;
  encoded.resize(length, ' ');

  writeDurably(path, [&](std::ostream &os) {
    os.write(reinterpret_cast<const char *>(&length), sizeof length) << encoded;
    for (auto [bytes, tensor] : ordered)
      os << tensor->getBytes();
  });
}

} // namespace dropforge
