#include "lib/Support/NumpyFiles.h"

#include "lib/Support/NpyFormat.h"
#include "lib/Support/PendingFile.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <fstream>
#include <memory>

#include <zip.h>

namespace dropforge {
namespace {

using Archive = std::unique_ptr<zip_t, void (*)(zip_t *)>;
constexpr std::string_view memberSuffix = ".npy";

/// Runs `action`, and puts `subject` before the message of a failure.
auto about(const std::string &subject, auto action) {
  try {
    return action();
  } catch (const std::runtime_error &error) {
    throw std::runtime_error(subject + ": " + error.what());
  }
}

/// Reads in pieces, since a size in a damaged file cannot be trusted.
std::string readAll(auto readPiece) {
  constexpr size_t piece = size_t(1) << 20;
  std::string bytes;
  for (size_t count = piece; count > 0;) {
    size_t size = bytes.size();
    bytes.resize(size + piece);
    count = readPiece(&bytes[size], piece);
    bytes.resize(size + count);
  }
  return bytes;
}

std::ifstream openFile(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path))
    throw std::runtime_error(std::strerror(file ? EISDIR : errno));
  return file;
}

std::string readMember(zip_t *archive, zip_uint64_t index) {
  std::unique_ptr<zip_file_t, int (*)(zip_file_t *)> member(zip_fopen_index(archive, index, 0),
                                                            zip_fclose);
  if (!member)
    throw std::runtime_error(zip_strerror(archive));
  return readAll([&](char *data, size_t size) {
    zip_int64_t count = zip_fread(member.get(), data, size);
    if (count < 0)
      throw std::runtime_error(std::string("it is damaged: ") + zip_file_strerror(member.get()));
    return size_t(count);
  });
}

} // namespace

ArrayValue readNpy(const std::string &path) {
  return about(path, [&] {
    std::ifstream file = openFile(path);
    return decodeNpy(readAll([&](char *data, size_t size) {
      return size_t(file.read(data, std::streamsize(size)).gcount());
    }));
  });
}

NamedArrays readNpz(const std::string &path) {
  return about(path, [&] {
    int firstByte = openFile(path).get();
    Archive archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
    if (!archive)
      throw std::runtime_error(firstByte == 0x93
                                   ? "this is a single array; pass it as --input NAME=FILE"
                               : firstByte == 'P' ? "the .npz archive is truncated or damaged"
                                                  : "this is not a .npz archive");
    NamedArrays arrays;
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
      const char *member = zip_get_name(archive.get(), index, ZIP_FL_ENC_RAW);
      std::string name = member ? member : "";
      if (name.ends_with(memberSuffix))
        name.resize(name.size() - memberSuffix.size());
      arrays.emplace_back(name, about("array '" + name + "'",
                                      [&] { return decodeNpy(readMember(archive.get(), index)); }));
    }
    return arrays;
  });
}

void writeNpz(const std::string &path, const NamedArrays &arrays) {
  PendingFile file(path);
  Archive archive(zip_open(file.getPath().c_str(), ZIP_TRUNCATE, nullptr), zip_discard);
  std::deque<std::string> members; // The archive reads them when it is closed.
  auto add = [&](const std::pair<std::string, ArrayValue> &array) {
    const std::string &bytes = members.emplace_back(encodeNpy(array.second));
    zip_source_t *source = zip_source_buffer(archive.get(), bytes.data(), bytes.size(), 0);
    zip_int64_t index = zip_file_add(
        archive.get(), (array.first + std::string(memberSuffix)).c_str(), source, ZIP_FL_OVERWRITE);
    if (index < 0)
      zip_source_free(source);
    return index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0;
  };
  bool isComplete = archive && std::ranges::all_of(arrays, add) && zip_close(archive.get()) == 0;
  if (isComplete)
    std::ignore = archive.release();
  file.commit(isComplete);
}

} // namespace dropforge
