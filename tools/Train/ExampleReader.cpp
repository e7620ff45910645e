#include "tools/Train/ExampleReader.h"

#include "lib/Support/Arrays/Conversion.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

namespace dropforge {
namespace {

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

/// Calls `visit` on successive pieces of one `part` of `bytes`. The part's bounds count in elements
/// of `unit` bytes.
void forEachPiece(std::string_view bytes, std::pair<size_t, size_t> part, size_t unit, auto visit) {
  constexpr size_t pieceBytes = size_t(1) << 20;
  auto [first, end] = part;
  for (bytes = bytes.substr(first * unit, (end - first) * unit); !bytes.empty();) {
    std::string_view piece = bytes.substr(0, pieceBytes);
    visit(piece);
    bytes.remove_prefix(piece.size());
  }
}

/// Collective. Finds the ranks that have opened the same file as this one, and not a copy of it. It
/// compares the inode and the change time, since on a network file system the device number differs
/// between machines.
std::vector<size_t> findRanksSharingFile(FILE *file, const Ranks &ranks) {
  struct stat status = {};
  fstat(fileno(file), &status);
  std::vector<double> identities(2 * ranks.getCount());
  auto getIdentity = [&](size_t rank) { return std::span(identities).subspan(2 * rank, 2); };
  std::span own = getIdentity(ranks.getRank());
  own[0] = double(uint32_t(status.st_ino));
  own[1] = double(status.st_ctim.tv_sec) * 1e6 + double(status.st_ctim.tv_nsec) / 1e3;
  ranks.allReduce(identities);
  std::vector<size_t> sharing;
  for (size_t rank = 0; rank < ranks.getCount(); ++rank)
    if (std::ranges::equal(getIdentity(rank), own))
      sharing.push_back(rank);
  return sharing;
}

} // namespace

ExampleReader::ExampleReader(const NpzArchive &archive, const NpzArchive::Member &member,
                             const Ranks &ranks)
    : name(member.name), checksum(member.checksum) {
  File unpacked = member.offset ? File(nullptr, std::fclose) : makeTemporaryFile();
  if (unpacked)
    archive.stream(member, [&](std::string_view piece) { append(unpacked.get(), piece); });
  map(unpacked ? unpacked.get() : archive.getFile(), member.offset.value_or(0), member.size);

  if (computeChecksum(findRanksSharingFile(archive.getFile(), ranks), ranks) != member.checksum)
    throw std::runtime_error("it is damaged: its checksum does not match");

  NpyHeader header = decodeNpyHeader(bytes, bytes.size());
  if (header.shape.empty())
    throw std::runtime_error("it has no axis for the examples");
  elementType = header.elementType;
  shape = header.shape;
  if (header.isBigEndian || header.isColumnMajor) {
    unpacked = makeTemporaryFile();
    append(unpacked.get(), decodeNpy(std::string(bytes)).bytes);
    map(unpacked.get(), 0, bytes.size() - header.dataOffset);
  } else {
    bytes.remove_prefix(header.dataOffset);
  }
}

ExampleReader::ExampleReader(const SafetensorsFile &file, const std::string &name,
                             const Ranks &ranks)
    : name(name) {
  const StoredTensor &tensor = file.getTensors().at(name);
  if (tensor.shape.empty())
    throw std::runtime_error("it has no axis for the examples");
  elementType = tensor.elementType;
  shape = tensor.shape;
  File opened = openFile(file.getPath());
  map(opened.get(), tensor.bytes.data() - file.getBytes().data(), tensor.bytes.size());
  checksum = computeChecksum(findRanksSharingFile(opened.get(), ranks), ranks);
}

uint32_t ExampleReader::computeChecksum(const std::vector<size_t> &readers,
                                        const Ranks &ranks) const {
  auto findPart = [&](size_t reader) {
    size_t place = std::ranges::find(readers, reader) - readers.begin();
    return std::pair(bytes.size() * place / readers.size(),
                     bytes.size() * (place + 1) / readers.size());
  };
  uLong own = 0, whole = 0;
  forEachPiece(bytes, findPart(ranks.getRank()), 1, [&](std::string_view piece) {
    own = crc32_z(own, reinterpret_cast<const Bytef *>(piece.data()), piece.size());
    releasePages();
  });
  std::vector<double> checksums(ranks.getCount());
  checksums[ranks.getRank()] = double(own);
  ranks.allReduce(checksums);
  for (size_t reader : readers) {
    auto [first, end] = findPart(reader);
    whole = crc32_combine(whole, uLong(checksums[reader]), z_off_t(end - first));
  }
  return whole;
}

void ExampleReader::map(FILE *file, size_t offset, size_t size) {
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

void ExampleReader::releasePages() const { madvise(mapping.get(), mappedBytes, MADV_DONTNEED); }

void ExampleReader::convertTo(DfElementType type, const Ranks &ranks) {
  storedType = findElementType(elementType);
  givenType = type;
  if (storedType == givenType)
    return;
  size_t unit = df_element_size(storedType);
  std::vector<char> converted;
  forEachPiece(bytes, ranks.share(bytes.size() / unit), unit, [&](std::string_view piece) {
    converted.resize(piece.size() / unit * df_element_size(givenType));
    convertElements(piece, storedType, converted.data(), givenType);
    releasePages();
  });
}

void ExampleReader::read(size_t example, std::vector<char> &batch) {
  size_t rowBytes = bytes.size() / getSize(), start = batch.size();
  std::string_view row = bytes.substr(example * rowBytes, rowBytes);
  if (storedType == givenType) {
    batch.insert(batch.end(), row.begin(), row.end());
    return;
  }
  batch.resize(start + rowBytes / df_element_size(storedType) * df_element_size(givenType));
  convertElements(row, storedType, batch.data() + start, givenType);
}

} // namespace dropforge
