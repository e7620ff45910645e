#include "lib/Support/PendingFile.h"

#include <array>
#include <csignal>
#include <fstream>
#include <random>

#include <fcntl.h>
#include <unistd.h>

namespace dropforge {

namespace fs = std::filesystem;

/// A temporary file is named PREFIX-PID-RANDOM. The prefix is a hash of the destination, the host
/// and the PID namespace, so any file with this prefix has a PID that this process can look up.
static std::string getTemporaryPrefix(const fs::path &destination) {
  std::array<char, 256> host = {};
  gethostname(host.data(), host.size() - 1);
  std::error_code ignored;
  std::string key = host.data() + fs::read_symlink("/proc/self/ns/pid", ignored).string() +
                    destination.filename().string();
  return ".dropforge-" + std::to_string(uint32_t(std::hash<std::string>()(key))) + "-";
}

/// Removes the temporary files of processes that no longer exist. A process that is killed leaves
/// its file behind, and that may be as large as a checkpoint.
static void removeLeftovers(const fs::path &folder, const std::string &prefix) {
  std::error_code error;
  for (fs::directory_iterator entry(folder / ".", error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (!name.starts_with(prefix))
      continue;
    auto owner = pid_t(std::strtol(name.c_str() + prefix.size(), nullptr, 10));
    if (owner > 0 && kill(owner, 0) != 0 && errno == ESRCH)
      unlink(entry->path().c_str());
  }
}

PendingFile::PendingFile(fs::path path) : destination(std::move(path)) {
  std::error_code ignored;
  fs::file_status status = fs::status(destination, ignored);
  if (fs::is_directory(status))
    fail(EISDIR);
  isStream = fs::is_other(status);
  if (fs::is_regular_file(status) && fs::is_symlink(destination))
    destination = fs::canonical(destination);
  fs::path folder = isStream ? fs::temp_directory_path() : destination.parent_path();
  std::string prefix = getTemporaryPrefix(destination);
  removeLeftovers(folder, prefix);
  fs::path candidate =
      folder / (prefix + std::to_string(getpid()) + "-" + std::to_string(std::random_device()()));
  if (fs::is_regular_file(status))
    keptPermissions = status.permissions() & fs::perms::all;
  mode_t mode = fs::exists(status) ? 0600 : 0666;
  int file = open(candidate.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (file < 0)
    fail(errno);
  close(file);
  temporary = candidate;
}

PendingFile::~PendingFile() {
  std::error_code ignored;
  fs::remove(temporary, ignored);
}

void PendingFile::write(const std::function<void(std::ostream &)> &writeContents) const {
  std::ofstream stream(temporary, std::ios::binary);
  writeContents(stream);
  stream.close();
  finish(stream.good());
}

void PendingFile::finish(bool isComplete) const {
  if (!isComplete)
    fail(errno != 0 ? errno : EIO);
}

void PendingFile::flushToDisk() const {
  std::unique_ptr<FILE, int (*)(FILE *)> written(std::fopen(temporary.c_str(), "rbe"), std::fclose);
  finish(/*isComplete=*/written && fsync(fileno(written.get())) == 0);
}

void PendingFile::commit() const {
  if (std::error_code ignored; keptPermissions) // Some file systems have no permissions.
    fs::permissions(temporary, *keptPermissions, ignored);
  if (!isStream)
    return finish(std::rename(temporary.c_str(), destination.c_str()) == 0);
  std::ofstream stream(destination, std::ios::binary);
  finish(bool(stream << std::ifstream(temporary, std::ios::binary).rdbuf() << std::flush));
}

void PendingFile::fail(int error) const {
  throw std::system_error(error, std::generic_category(), "cannot write " + destination.string());
}

void writeDurably(const fs::path &destination, const std::function<void(std::ostream &)> &write) {
  PendingFile file(destination);
  file.write(write);
  file.flushToDisk();
  file.commit();
}

} // namespace dropforge
