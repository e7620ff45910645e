// Writing a file so that a failure leaves the old one whole.

#ifndef DROPFORGE_LIB_SUPPORT_PENDINGFILE_H
#define DROPFORGE_LIB_SUPPORT_PENDINGFILE_H

#include <filesystem>
#include <functional>
#include <optional>

namespace dropforge {

/// A temporary file, which replaces the destination on `commit` and is removed otherwise.
/// Failures throw a `std::system_error` that names the destination.
class PendingFile {
public:
  explicit PendingFile(std::filesystem::path destination);
  PendingFile(const PendingFile &) = delete;
  PendingFile &operator=(const PendingFile &) = delete;
  ~PendingFile();

  const std::filesystem::path &getPath() const { return temporary; }
  void write(const std::function<void(std::ostream &)> &writeContents) const;
  /// For those who write the file themselves: fails unless all writes succeeded.
  void finish(bool isComplete) const;
  void commit() const;

private:
  [[noreturn]] void fail(int error) const;

  std::filesystem::path destination, temporary;
  /// Those of the file that is replaced, so that a private one stays private.
  std::optional<std::filesystem::perms> keptPermissions;
  /// A device or a pipe must be written to, and not replaced.
  bool isStream = false;
};

/// Writes a file through a `PendingFile`, and flushes it to the disk before it replaces the old
/// one.
void writeDurably(const std::filesystem::path &destination,
                  const std::function<void(std::ostream &)> &write);

} // namespace dropforge

#endif
