#include "tools/Train/Rows.h"

#include "lib/Support/Conversion.h"

#include <cstring>
#include <filesystem>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

namespace dropforge {
namespace {

/// Touching a row can map megabytes around it, so a large array's pages are given back after every
/// few rows. They stay in the system's cache, and do not count as this process's memory.
constexpr size_t rowsBetweenReleases = 16, smallMapping = size_t(64) << 20;

File makeTemporaryFile() {
  std::string path = std::filesystem::temp_directory_path() / "dropforge-data-XXXXXX";
  File file(fdopen(mkstemp(path.data()), "w+b"), std::fclose);
  if (!file)
    throw std::runtime_error("cannot unpack it to " + path + ": " + std::strerror(errno));
  unlink(path.c_str());
  return file;
}

void append(FILE *file, std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size() || std::fflush(file) != 0)
    throw std::runtime_error(std::string("cannot unpack it to a temporary file: ") +
                             std::strerror(errno));
}

/// Calls `visit` on this rank's part of `bytes`, which is cut only between `unit`s.
void forEachOwnPiece(std::string_view bytes, size_t unit, const Ranks &ranks, auto visit) {
  constexpr size_t pieceBytes = size_t(1) << 20;
  auto [first, end] = ranks.share(bytes.size() / unit);
  for (bytes = bytes.substr(first * unit, (end - first) * unit); !bytes.empty();) {
    std::string_view piece = bytes.substr(0, pieceBytes);
    visit(piece);
    bytes.remove_prefix(piece.size());
  }
}

} // namespace

Rows::Rows(const NpzArchive &archive, const NpzArchive::Member &member, const Ranks &ranks)
    : name(member.name) {
  File unpacked = member.offset ? File(nullptr, std::fclose) : makeTemporaryFile();
  if (unpacked)
    archive.stream(member, [&](std::string_view piece) { append(unpacked.get(), piece); });
  map(unpacked ? unpacked.get() : archive.getFile(), member.offset.value_or(0), member.size);

  // For each rank, its part's checksum and length.
  std::vector<double> parts(2 * ranks.getCount());
  forEachOwnPiece(bytes, 1, ranks, [&, own = &parts[2 * ranks.getOwn()]](std::string_view piece) {
    own[0] =
        double(crc32_z(uLong(own[0]), reinterpret_cast<const Bytef *>(piece.data()), piece.size()));
    own[1] += double(piece.size());
    release();
  });
  ranks.sum(parts);
  uLong checksum = 0;
  for (size_t part = 0; part < parts.size(); part += 2)
    checksum = crc32_combine(checksum, uLong(parts[part]), z_off_t(parts[part + 1]));
  if (checksum != member.checksum)
    throw std::runtime_error("it is damaged: its checksum does not match");

  NpyHeader header = decodeNpyHeader(bytes, bytes.size());
  if (header.shape.empty())
    throw std::runtime_error("it has no axis for the examples");
  elementType = header.elementType;
  shape = batchShape = header.shape;
  if (header.isBigEndian || header.isColumnMajor) {
    unpacked = makeTemporaryFile();
    append(unpacked.get(), decodeNpy(std::string(bytes)).bytes);
    map(unpacked.get(), 0, bytes.size() - header.dataOffset);
  } else {
    bytes.remove_prefix(header.dataOffset);
  }
}

void Rows::map(FILE *file, size_t offset, size_t size) {
  if (struct stat status = {}; fstat(fileno(file), &status) != 0 || size > size_t(status.st_size) ||
                               offset > status.st_size - size)
    throw std::runtime_error("it is damaged: the file ends before it does");
  size_t skipped = offset % getpagesize();
  mappedBytes = std::max<size_t>(skipped + size, 1);
  void *address =
      mmap(nullptr, mappedBytes, PROT_READ, MAP_SHARED, fileno(file), off_t(offset - skipped));
  if (address == MAP_FAILED)
    throw std::runtime_error(std::string("cannot map it: ") + std::strerror(errno));
  mapping = {address, [length = mappedBytes](void *mapped) { munmap(mapped, length); }};
  bytes = {static_cast<const char *>(address) + skipped, size};
}

void Rows::release() const { madvise(mapping.get(), mappedBytes, MADV_DONTNEED); }

void Rows::convertTo(DfElementType type, const Ranks &ranks) {
  DfElementType from = findElementType(elementType);
  if (from == type)
    return;
  converted = type;
  forEachOwnPiece(bytes, df_element_size(from), ranks, [&](std::string_view piece) {
    batch.resize(piece.size() / df_element_size(from) * df_element_size(type));
    convertElements(piece, from, batch.data(), type);
    release();
  });
}

DfTensor Rows::read(std::span<const size_t> examples) {
  DfElementType from = findElementType(elementType), to = converted.value_or(from);
  size_t rowBytes = bytes.size() / shape.front();
  size_t givenBytes = rowBytes / df_element_size(from) * df_element_size(to);
  batch.resize(examples.size() * givenBytes);
  for (char *next = batch.data(); size_t example : examples) {
    std::string_view row = bytes.substr(example * rowBytes, rowBytes);
    if (converted)
      convertElements(row, from, next, to);
    else
      row.copy(next, rowBytes);
    next += givenBytes;
    if (mappedBytes > smallMapping && ++rowsRead % rowsBetweenReleases == 0)
      release();
  }
  batchShape.front() = int64_t(examples.size());
  return {name.c_str(), to, batchShape.size(), batchShape.data(), batch.data()};
}

} // namespace dropforge
