// Writes files atomically, so that a failure or a kill leaves the old file whole.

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

  /// The path of the temporary file.
  const std::filesystem::path &getPath() const { return temporary; }
  void write(const std::function<void(std::ostream &)> &writeContents) const;
  /// For a caller that writes to `getPath()` itself: throws for `errno` unless `isComplete`.
  void finish(bool isComplete) const;
  /// Waits until the temporary file is on the disk.
  void flushToDisk() const;
  void commit() const;

private:
  [[noreturn]] void fail(int error) const;

  std::filesystem::path destination, temporary;
  /// The permissions of the file that is replaced, so that a private file stays private.
  std::optional<std::filesystem::perms> keptPermissions;
  /// Whether the destination is a device or a pipe, which must be written to and not replaced.
  bool isStream = false;
};

/// Writes a file through a `PendingFile`, and flushes it to the disk before it replaces the old
/// one.
void writeDurably(const std::filesystem::path &destination,
                  const std::function<void(std::ostream &)> &write);

} // namespace dropforge

#endif
