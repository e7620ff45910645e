#include "lib/Support/PendingFile.h"

#include <fstream>
#include <random>

#include <fcntl.h>
#include <unistd.h>

namespace dropforge {

namespace fs = std::filesystem;

PendingFile::PendingFile(fs::path path) : destination(std::move(path)) {
  std::error_code ignored;
  fs::file_status status = fs::status(destination, ignored);
  if (fs::is_directory(status))
    fail(EISDIR);
  isStream = fs::is_other(status);
  if (fs::is_regular_file(status) && fs::is_symlink(destination))
    destination = fs::canonical(destination);
  fs::path folder = isStream ? fs::temp_directory_path() : destination.parent_path();
  fs::path candidate = folder / (".dropforge-" + std::to_string(std::random_device()()));
  int file = open(candidate.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  if (file < 0)
    fail(errno);
  close(file);
  temporary = candidate;
}

PendingFile::~PendingFile() {
  std::error_code ignored;
  fs::remove(temporary, ignored);
}

void PendingFile::commit(bool isComplete) {
  if (isComplete && isStream) {
    std::ofstream stream(destination, std::ios::binary);
    isComplete = bool(stream << std::ifstream(temporary, std::ios::binary).rdbuf() << std::flush);
  }
  if (!isComplete || (!isStream && std::rename(temporary.c_str(), destination.c_str()) != 0))
    fail(errno != 0 ? errno : EIO);
}

void PendingFile::fail(int error) const {
  throw std::system_error(error, std::generic_category(), "cannot write " + destination.string());
}

void writeDurably(const fs::path &destination, const std::function<void(std::ostream &)> &write) {
  PendingFile file(destination);
  std::ofstream stream(file.getPath(), std::ios::binary);
  write(stream);
  stream.close();
  std::unique_ptr<FILE, int (*)(FILE *)> written(
      stream ? std::fopen(file.getPath().c_str(), "rbe") : nullptr, std::fclose);
  file.commit(/*isComplete=*/written && fsync(fileno(written.get())) == 0);
}

} // namespace dropforge
