#include "lib/Support/OnnxFile.h"

#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/Arrays/SubByte.h"
#include "lib/Support/Numbers.h"
#include "lib/Support/PendingFile.h"

#include <fstream>
#include <sstream>

namespace dropforge {
namespace {

namespace fs = std::filesystem;

// The numbers of fields in onnx.proto.
constexpr int modelGraph = 7, graphInitializer = 5, entryKey = 1, entryValue = 2;
constexpr int tensorDims = 1, tensorType = 2, tensorName = 8, tensorRawData = 9,
              tensorExternalData = 13, tensorLocation = 14;

enum WireType : uint8_t { Varint = 0, Fixed64 = 1, LengthDelimited = 2, Fixed32 = 5 };

std::string encodeVarint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7)
    bytes += char(value | 0x80);
  return bytes + char(value);
}

uint64_t takeVarint(std::string_view &bytes) {
  uint64_t value = 0;
  for (int shift = 0; !bytes.empty() && shift < 64; shift += 7) {
    auto byte = uint8_t(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t(byte & 0x7f) << shift;
    if (byte < 0x80)
      break;
  }
  return value;
}

std::string encodeInteger(int field, uint64_t value) {
  return encodeVarint(field << 3 | Varint) + encodeVarint(value);
}

/// What comes before `length` bytes of a string or a message.
std::string encodeHeader(int field, size_t length) {
  return encodeVarint(field << 3 | LengthDelimited) + encodeVarint(length);
}

std::string encodeBytes(int field, std::string_view bytes) {
  return encodeHeader(field, bytes.size()).append(bytes);
}

std::string encodeExternalEntry(std::string_view key, std::string_view value) {
  return encodeBytes(tensorExternalData,
                     encodeBytes(entryKey, key) + encodeBytes(entryValue, value));
}

size_t countBytes(const TensorToStore &tensor) {
  size_t bits = findElement(tensor.elementType)->bits;
  for (int64_t size : tensor.shape)
    bits *= size;
  return (bits + 7) / 8;
}

std::string encodeDescription(const TensorToStore &tensor) {
  std::string fields;
  for (int64_t size : tensor.shape)
    fields += encodeInteger(tensorDims, size);
  return fields + encodeInteger(tensorType, findElement(tensor.elementType)->type) +
         encodeBytes(tensorName, tensor.name);
}

/// All of an initializer's entry in the graph that comes before its data.
std::string encodeUpToData(const TensorToStore &tensor) {
  std::string fields = encodeDescription(tensor) + encodeHeader(tensorRawData, countBytes(tensor));
  return encodeHeader(graphInitializer, fields.size() + countBytes(tensor)) + fields;
}

void writeData(std::ostream &os, const TensorToStore &tensor) {
  std::string_view bytes = tensor.getBytes();
  size_t bits = findElement(tensor.elementType)->bits;
  if (bits < 8)
    os << packSubByteElements(bytes, bits);
  else
    os << bytes;
}

/// The names that `save` may give to the data of the model at `path`, by their `number`.
std::string getDataName(const fs::path &path, int number) {
  return path.filename().string() + (number > 0 ? "." + toText(number) : "") + ".data";
}

/// The data file of the model at `path`, if `save` wrote the two. Only then does the model end with
/// that file's name.
std::optional<std::string> findOwnData(const fs::path &path) {
  constexpr std::streamoff longestEntry = 512;
  constexpr int mostNumbers = 100;
  if (std::error_code ignored; !fs::is_regular_file(path, ignored))
    return std::nullopt;
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  file.seekg(-std::min<std::streamoff>(file.tellg(), longestEntry), std::ios::end);
  std::string tail(std::istreambuf_iterator<char>(file), {});
  for (int number = 0; number < mostNumbers; ++number)
    if (tail.ends_with(encodeExternalEntry("location", getDataName(path, number))))
      return getDataName(path, number);
  return std::nullopt;
}

} // namespace

std::string makeOnnxOutline(std::string_view model, std::string_view graph) {
  return std::string(model) + encodeBytes(modelGraph, graph);
}

OnnxFile::OnnxFile(std::string_view outline, std::vector<TensorToStore> initializers)
    : initializers(std::move(initializers)) {
  for (std::string_view rest = outline; !rest.empty(); rest.remove_prefix(graph.size())) {
    model = outline.substr(0, outline.size() - rest.size());
    uint64_t wire = takeVarint(rest) % 8;
    uint64_t value = wire == Fixed64 ? 8 : wire == Fixed32 ? 4 : takeVarint(rest);
    graph = rest.substr(0, wire == Varint ? 0 : value);
  }
}

size_t OnnxFile::getGraphSize() const {
  size_t size = graph.size();
  for (const TensorToStore &tensor : initializers)
    size += encodeUpToData(tensor).size() + countBytes(tensor);
  return size;
}

bool OnnxFile::fits(size_t limit) const {
  size_t size = getGraphSize();
  return model.size() + encodeHeader(modelGraph, size).size() + size <= limit;
}

void OnnxFile::write(std::ostream &os) const {
  if (!fits(largestOnnxFile))
    throw std::runtime_error("the model exceeds the 2 GiB that one ONNX file holds, so it needs "
                             "external data beside it; write it to a regular file");
  os << model << encodeHeader(modelGraph, getGraphSize()) << graph;
  for (const TensorToStore &tensor : initializers)
    writeData(os << encodeUpToData(tensor), tensor);
}

std::string OnnxFile::writeExternalData(std::ostream &data, const std::string &location) const {
  // ONNX asks for offsets at which a tensor can be mapped. Shape inference reads small tensors, and
  // does not look for them outside the file.
  constexpr size_t pageBytes = 4096, largestInline = 1024, external = 1;
  std::ostringstream entries;
  for (const TensorToStore &tensor : initializers)
    if (countBytes(tensor) <= largestInline)
      writeData(entries << encodeUpToData(tensor), tensor);
  size_t offset = 0;
  for (const TensorToStore &tensor : initializers) {
    size_t bytes = countBytes(tensor), padding = -offset % pageBytes;
    if (bytes <= largestInline)
      continue;
    writeData(data << std::string(padding, '\0'), tensor);
    offset += padding;
    entries << encodeBytes(graphInitializer, encodeDescription(tensor) +
                                                 encodeInteger(tensorLocation, external) +
                                                 encodeExternalEntry("offset", toText(offset)) +
                                                 encodeExternalEntry("length", toText(bytes)) +
                                                 encodeExternalEntry("location", location));
    offset += bytes;
  }
  return std::move(entries).str();
}

void OnnxFile::save(const fs::path &path, std::span<const std::string> keptFiles,
                    size_t limit) const {
  std::error_code ignored;
  // A reader looks for the data beside the file itself, and not beside a link to it.
  fs::path target =
      fs::is_regular_file(path, ignored) && fs::is_symlink(path) ? fs::canonical(path) : path;
  fs::path folder = target.parent_path();
  std::optional<std::string> oldData = findOwnData(target);
  std::string location;
  if (fits(limit) || fs::is_other(target, ignored)) {
    writeDurably(target, [&](std::ostream &os) { write(os); });
  } else {
    for (int number = 0;
         location.empty() || fs::exists(fs::symlink_status(folder / location, ignored)); ++number)
      location = getDataName(target, number);
    PendingFile file(target), data(folder / location);
    std::string entries;
    data.write([&](std::ostream &os) { entries = writeExternalData(os, location); });
    file.write([&](std::ostream &os) {
      os << model << encodeHeader(modelGraph, graph.size() + entries.size()) << graph << entries;
    });
    data.flushToDisk();
    file.flushToDisk();
    data.commit();
    try {
      file.commit();
    } catch (const std::system_error &) {
      fs::remove(folder / location, ignored);
      throw;
    }
  }
  if (oldData && oldData != location && std::ranges::count(keptFiles, *oldData) == 0)
    fs::remove(folder / *oldData, ignored);
}

} // namespace dropforge
