// An open file, and the system calls that the cache makes on one.

#ifndef DROPFORGE_LIB_CACHE_DESCRIPTOR_H
#define DROPFORGE_LIB_CACHE_DESCRIPTOR_H

#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

namespace dropforge::cache {

[[noreturn]] inline void throwErrno() { throw std::system_error(errno, std::generic_category()); }

/// Owns a file descriptor.
class Descriptor {
public:
  explicit Descriptor(int number = -1) : number(number) {}
  Descriptor(Descriptor &&other) noexcept : number(std::exchange(other.number, -1)) {}
  Descriptor &operator=(Descriptor other) noexcept {
    std::swap(number, other.number);
    return *this;
  }
  ~Descriptor() {
    if (number >= 0)
      close(number);
  }

  /// With O_NONBLOCK, a pipe in the place of a file does not make this wait for a writer.
  static Descriptor open(int folder, const std::string &name, int flags) {
    return Descriptor(openat(folder, name.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0600));
  }

  explicit operator bool() const { return number >= 0; }
  int get() const { return number; }

  /// All zeros if the file is not open.
  struct stat getStatus() const {
    struct stat status = {};
    fstat(number, &status);
    return status;
  }

  /// Appends the first `size` bytes of `source`. After a failure, `errno` says why.
  bool append(const Descriptor &source, uint64_t size) const {
    for (off_t offset = 0; uint64_t(offset) < size;) {
      errno = EIO; // The source ends early.
      if (sendfile(number, source.number, &offset, size - offset) <= 0 && errno != EINTR)
        return false;
    }
    return true;
  }

  bool append(std::string_view bytes) const {
    while (!bytes.empty()) {
      if (ssize_t written = write(number, bytes.data(), bytes.size()); written >= 0)
        bytes.remove_prefix(written);
      else if (errno != EINTR)
        return false;
    }
    return true;
  }

private:
  int number;
};

} // namespace dropforge::cache

#endif
