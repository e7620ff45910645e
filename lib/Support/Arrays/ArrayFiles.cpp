#include "lib/Support/Arrays/ArrayFiles.h"

#include "lib/Support/Arrays/Npy.h"
#include "lib/Support/Arrays/Npz.h"
#include "lib/Support/Arrays/Safetensors.h"
#include "lib/Support/Arrays/TensorProto.h"
#include "lib/Support/FileKinds.h"
#include "lib/Support/PendingFile.h"
#include "lib/Support/Text.h"

#include <algorithm>
#include <deque>

#include <zip.h>

namespace dropforge {
namespace {

namespace fs = std::filesystem;

/// Appends the next piece of `file` to `bytes`, and returns false at its end. The file may be a
/// pipe, whose size is unknown.
bool readMore(FILE *file, std::string &bytes) {
  constexpr size_t piece = 1 << 16;
  size_t start = bytes.size();
  bytes.resize(start + piece);
  bytes.resize(start + std::fread(&bytes[start], 1, piece, file));
  return bytes.size() > start;
}

NamedArrays readNpz(const std::string &path) {
  NpzArchive archive(path);
  NamedArrays arrays;
  for (const NpzArchive::Member &member : archive.getMembers())
    arrays.emplace_back(member.name, withErrorPrefix("array " + text::quote(member.name), [&] {
                          return decodeNpy(archive.read(member));
                        }));
  return arrays;
}

NamedArrays readSafetensors(const std::string &path) {
  NamedArrays arrays;
  for (SafetensorsFile file(path); const auto &[name, tensor] : file.getTensors())
    arrays.push_back({name, {tensor.elementType, tensor.shape, std::string(tensor.bytes)}});
  return arrays;
}

/// Decodes a file that holds one array: .npy or an ONNX tensor.
std::pair<std::string, ArrayValue> decodeSingle(std::string bytes) {
  if (bytes.empty())
    throw std::runtime_error("the file is empty");
  if (isNpy(bytes))
    return {"", decodeNpy(std::move(bytes))};
  if (auto tensor = decodeTensorProto(bytes))
    return *tensor;
  std::optional<FileKind> kind = guessFileKind(bytes);
  throw std::runtime_error("this is " + (kind ? std::string(kind->name) + ", and " : "") +
                           "not a .npz archive, a .npy array, safetensors or an ONNX tensor");
}

NamedArrays readFile(const std::string &path) {
  File file = withErrorPrefix(path, [&] { return openFile(path); });
  std::string bytes;
  readMore(file.get(), bytes);
  if (isSafetensors(bytes))
    return readSafetensors(path);
  return withErrorPrefix(path, [&]() -> NamedArrays {
    if (bytes.starts_with("PK"))
      return readNpz(path);
    while (readMore(file.get(), bytes)) {
    }
    return {decodeSingle(std::move(bytes))};
  });
}

/// Reads input_0.pb, input_1.pb and so on, as ONNX's test data has them.
NamedArrays readTestData(const fs::path &folder) {
  NamedArrays arrays;
  for (fs::path path;
       fs::exists(path = folder / ("input_" + std::to_string(arrays.size()) + ".pb"));)
    arrays.push_back(readFile(path).at(0));
  if (arrays.empty())
    throw std::runtime_error(folder.string() + ": this is a folder, and it has no input_0.pb");
  return arrays;
}

void writeNpz(const std::string &path, const NamedArrays &arrays) {
  PendingFile file(path);
  std::unique_ptr<zip_t, void (*)(zip_t *)> archive(
      zip_open(file.getPath().c_str(), ZIP_TRUNCATE, nullptr), zip_discard);
  std::deque<std::string> members; // libzip reads these only when it closes the archive.
  auto add = [&](const std::pair<std::string, ArrayValue> &array) {
    const std::string &bytes = members.emplace_back(encodeNpy(array.second));
    zip_source_t *source = zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0);
    zip_int64_t index =
        zip_file_add(archive.get(), (array.first + std::string(npzMemberSuffix)).c_str(), source,
                     ZIP_FL_OVERWRITE);
    if (index < 0)
      zip_source_free(source);
    return index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0;
  };
  bool isComplete = archive && std::ranges::all_of(arrays, add) && zip_close(archive.get()) == 0;
  if (isComplete)
    std::ignore = archive.release();
  file.finish(isComplete);
  file.commit();
}

} // namespace

NamedArrays readArrays(const std::string &path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored) ? readTestData(path) : readFile(path);
}

ArrayValue readArray(const std::string &path, const std::string &name) {
  NamedArrays arrays = readFile(path);
  std::vector<std::string> names;
  for (auto &[own, array] : arrays)
    if (names.emplace_back(own) == name || arrays.size() == 1)
      return std::move(array);
  throw std::runtime_error(path + ": the file has " + text::describeUnknown("array", name, names));
}

void writeArrays(const std::string &path, const NamedArrays &arrays) {
  if (path.ends_with(".npy")) {
    if (arrays.size() != 1)
      throw std::runtime_error(path + ": a .npy file holds one array, but there are " +
                               std::to_string(arrays.size()) + "; write a .npz file");
    return writeDurably(path, [&](std::ostream &os) { os << encodeNpy(arrays[0].second); });
  }
  if (!path.ends_with(".safetensors"))
    return writeNpz(path, arrays);
  std::map<std::string, const ArrayValue *> distinct;
  for (const auto &[name, array] : arrays)
    distinct[name] = &array;
  std::vector<TensorToStore> tensors;
  tensors.reserve(distinct.size());
  for (const auto &[name, array] : distinct)
    tensors.push_back({name, array->elementType, array->shape,
                       [array] { return std::string_view(array->bytes); }});
  writeSafetensors(path, tensors, {});
}

} // namespace dropforge
