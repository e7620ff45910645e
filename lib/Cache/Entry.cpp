#include "lib/Cache/Entry.h"

#include <algorithm>
#include <ostream>

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

namespace dropforge::cache {
namespace {

struct Footer {
  uint64_t payloadBytes;
  Digest key;
  /// Covers all that comes before it. An entry is not flushed to the disk, so this is also what
  /// finds one that a power cut has torn.
  Digest checksum;
};

/// False for a mount that forbids code, and for a network's file system, where another machine may
/// evict a file that this one has mapped.
bool canMapCode(const Descriptor &file) {
  constexpr std::array<uint32_t, 7> shared = {
      NFS_SUPER_MAGIC,     0xff534d42 /*CIFS*/,   0xfe534d42 /*SMB2*/, 0x65735546 /*FUSE*/,
      0x00c36400 /*Ceph*/, 0x0bd00bd0 /*Lustre*/, 0x47504653 /*GPFS*/};
  struct statfs mount = {};
  return fstatfs(file.get(), &mount) == 0 && !(mount.f_flags & ST_NOEXEC) &&
         std::ranges::count(shared, uint32_t(mount.f_type)) == 0;
}

bool readAt(const Descriptor &file, uint64_t offset, void *data, size_t size) {
  return pread(file.get(), data, size, off_t(offset)) == ssize_t(size);
}

} // namespace

std::optional<Entry> Entry::read(Descriptor file, const Digest &key) {
  uint64_t size = file.getStatus().st_size;
  Footer footer = {};
  if (size < sizeof footer)
    return std::nullopt;
  uint64_t recordEnd = size - sizeof footer;
  if (!readAt(file, recordEnd, &footer, sizeof footer) || footer.key != key ||
      footer.payloadBytes > recordEnd)
    return std::nullopt;
  std::string record(recordEnd - footer.payloadBytes, 0);
  if (!readAt(file, footer.payloadBytes, record.data(), record.size()))
    return std::nullopt;
  return Entry(std::move(file), footer.payloadBytes, std::move(record));
}

bool Entry::isIntact() const {
  uint64_t covered = payloadBytes + record.size() + offsetof(Footer, checksum);
  Digest checksum = {};
  return readAt(file, covered, checksum.data(), checksum.size()) &&
         checksumFile(file.get(), covered) == checksum;
}

void Entry::write(const Descriptor &file, const Digest &key, std::string_view record,
                  const Descriptor &payload) {
  Footer footer = {uint64_t(payload.getStatus().st_size), key, {}};
  std::string_view footerBytes(reinterpret_cast<const char *>(&footer), sizeof footer);
  if (!file.append(payload, footer.payloadBytes) || !file.append(record) ||
      !file.append(footerBytes.substr(0, offsetof(Footer, checksum))))
    throwErrno();
  // A read that fails leaves a wrong checksum, so the entry is never used.
  footer.checksum = checksumFile(file.get(), file.getStatus().st_size).value_or(Digest());
  if (!file.append(footerBytes.substr(offsetof(Footer, checksum))))
    throwErrno();
}

uint64_t Entry::measure(std::string_view record, const Descriptor &payload) {
  return payload.getStatus().st_size + record.size() + sizeof(Footer);
}

std::string Entry::getLoadPath() {
  if (!copyInMemory && !canMapCode(file)) {
    Descriptor copy(memfd_create("dropforge-module", MFD_CLOEXEC));
    if (!copy || !copy.append(file, payloadBytes))
      throw std::system_error(errno, std::generic_category(), "cannot copy the module to memory");
    copyInMemory = std::move(copy);
  }
  return "/proc/self/fd/" + std::to_string((copyInMemory ? copyInMemory : file).get());
}

bool Entry::copyPayload(const std::string &path) const {
  Descriptor copy(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  return copy && copy.append(file, payloadBytes);
}

void Entry::writePayload(std::ostream &stream) const {
  std::string piece;
  for (uint64_t offset = 0; stream && offset < payloadBytes; offset += piece.size()) {
    piece.resize(std::min<uint64_t>(payloadBytes - offset, 256 << 10));
    if (!readAt(file, offset, piece.data(), piece.size()))
      stream.setstate(std::ios::badbit);
    stream << piece;
  }
}

} // namespace dropforge::cache
