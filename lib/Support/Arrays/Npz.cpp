#include "lib/Support/Arrays/Npz.h"

#include <array>
#include <cstring>
#include <filesystem>

#include <unistd.h>
#include <zip.h>

namespace dropforge {
namespace {

/// Finds where a member's bytes start, which libzip does not tell. They follow the member's local
/// header. That is at the offset `header` if the members lie end to end, as NumPy writes them.
std::optional<size_t> findData(FILE *file, size_t header, std::string_view name) {
  constexpr size_t fixedBytes = 30, lengthsAt = 26;
  std::string bytes(fixedBytes + name.size(), '\0');
  std::array<uint16_t, 2> lengths = {};
  if (pread(fileno(file), bytes.data(), bytes.size(), off_t(header)) != ssize_t(bytes.size()))
    return std::nullopt;
  std::memcpy(&lengths, &bytes[lengthsAt], sizeof lengths);
  if (!bytes.starts_with("PK\3\4") || !bytes.ends_with(name) || lengths[0] != name.size())
    return std::nullopt;
  return header + bytes.size() + lengths[1];
}

} // namespace

NpzArchive::NpzArchive(const std::string &path)
    : file(openFile(path)), archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard) {
  if (!std::filesystem::is_regular_file(path))
    throw std::runtime_error("an archive must be a regular file, and not a pipe");
  if (int firstByte = std::fgetc(file.get()); !archive)
    throw std::runtime_error(firstByte == 0x93
                                 ? "this is a single array, and not a .npz archive of named ones"
                             : firstByte == 'P' ? "the .npz archive is truncated or damaged"
                                                : "this is not a .npz archive");
  listMembers();
}

void NpzArchive::listMembers() {
  std::optional<size_t> header = 0;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t status;
    if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &status) != 0)
      throw std::runtime_error(zip_strerror(archive.get()));
    std::string name = status.name ? status.name : "";
    std::optional<size_t> data = header ? findData(file.get(), *header, name) : std::nullopt;
    header = data ? std::optional(*data + status.comp_size) : std::nullopt;
    if (name.ends_with("/data.pkl"))
      throw std::runtime_error("this is a PyTorch file, whose pickles are never read; save the "
                               "arrays with numpy.savez or as safetensors");
    // Skip the entries that archivers add when a user packs a folder.
    if (name.ends_with('/') || name.starts_with("__MACOSX/"))
      continue;
    if (name.ends_with(npzMemberSuffix))
      name.resize(name.size() - npzMemberSuffix.size());
    members.push_back({name, size_t(index), status.size, status.crc,
                       status.comp_method == ZIP_CM_STORE ? data : std::nullopt});
  }
}

void NpzArchive::stream(const Member &member,
                        const std::function<void(std::string_view)> &consume) const {
  std::unique_ptr<zip_file_t, int (*)(zip_file_t *)> opened(
      zip_fopen_index(archive.get(), member.index, 0), zip_fclose);
  if (!opened)
    throw std::runtime_error(zip_strerror(archive.get()));
  std::string piece(size_t(1) << 20, '\0');
  while (zip_int64_t count = zip_fread(opened.get(), piece.data(), piece.size())) {
    if (count < 0)
      throw std::runtime_error(std::string("it is damaged: ") + zip_file_strerror(opened.get()));
    consume({piece.data(), size_t(count)});
  }
}

/// The result grows as it is read, since the size that a damaged file states cannot be trusted.
std::string NpzArchive::read(const Member &member) const {
  std::string bytes;
  stream(member, [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

} // namespace dropforge
