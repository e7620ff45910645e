#include "lib/Support/NumpyFiles.h"

#include "lib/Support/NpyFormat.h"
#include "lib/Support/NpzArchive.h"
#include "lib/Support/PendingFile.h"

#include <algorithm>
#include <array>
#include <deque>

#include <zip.h>

namespace dropforge {

ArrayValue readNpy(const std::string &path) {
  return about(path, [&] {
    File file = openFile(path);
    std::string bytes;
    std::array<char, 1 << 16> piece = {};
    while (size_t count = std::fread(piece.data(), 1, piece.size(), file.get()))
      bytes.append(piece.data(), count);
    return decodeNpy(std::move(bytes));
  });
}

NamedArrays readNpz(const std::string &path) {
  return about(path, [&] {
    NpzArchive archive(path);
    NamedArrays arrays;
    for (const NpzArchive::Member &member : archive.getMembers())
      arrays.emplace_back(member.name, about("array '" + member.name + "'",
                                             [&] { return decodeNpy(archive.read(member)); }));
    return arrays;
  });
}

void writeNpz(const std::string &path, const NamedArrays &arrays) {
  PendingFile file(path);
  std::unique_ptr<zip_t, void (*)(zip_t *)> archive(
      zip_open(file.getPath().c_str(), ZIP_TRUNCATE, nullptr), zip_discard);
  std::deque<std::string> members; // The archive reads them when it is closed.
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
  file.commit(isComplete);
}

} // namespace dropforge
