#include "tools/Train/OutputFiles.h"

#include "lib/Support/PendingFile.h"
#include "tools/Common/Paths.h"
#include "tools/Train/MetricsFile.h"

#include <fcntl.h>
#include <unistd.h>

namespace dropforge {
namespace {

namespace fs = std::filesystem;

/// Tries each output now, so that one which cannot be written does not cost an epoch of training.
void checkWritable(const Outputs &outputs) {
  for (const std::string *path :
       {&outputs.checkpoint, &outputs.best, &outputs.metrics, &outputs.exported, &outputs.trace}) {
    try {
      if (!path->empty())
        PendingFile probe(*path);
    } catch (const std::system_error &error) {
      if (path != &outputs.checkpoint)
        throw;
      // The checkpoint has a default path, so the user may not know which flag sets it.
      throw std::runtime_error(error.what() + std::string("; choose another --checkpoint"));
    }
  }
}

/// A run may replace a file that has contents only if it resumes the work that the file holds.
/// For the best checkpoint, `prepareRanking` decides that.
void checkNothingIsLost(const Outputs &outputs, const Inputs &inputs) {
  auto check = [](const std::string &path, const char *flag, bool resumesFile,
                  const char *otherAdvice = "") {
    if (hasContents(path) && !resumesFile)
      throw std::runtime_error(path + " exists, and this run would replace it; " + otherAdvice +
                               "choose another " + flag + ", or add --overwrite");
  };
  bool resumes = !inputs.resumed.empty();
  check(outputs.checkpoint, "--checkpoint", isSameFile(outputs.checkpoint, inputs.resumed),
        resumes ? "" : "go on from it with --resume, ");
  check(outputs.metrics, "--metrics", resumes && MetricsFile::hasHeader(outputs.metrics));
  check(outputs.exported, "--export", resumes);
  if (!outputs.adapterFolder.empty())
    check(fs::path(outputs.adapterFolder) / "adapter_model.safetensors", "--save-adapter", resumes);
}

/// The folder is created at the end, so this tries the nearest one that exists.
void checkFolderWritable(const std::string &folder) {
  if (folder.empty())
    return;
  fs::path existing = fs::absolute(folder);
  for (std::error_code ignored; !fs::exists(existing, ignored) && existing.has_relative_path();)
    existing = existing.parent_path();
  if (access((existing / ".").c_str(), W_OK) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write " + folder);
}

} // namespace

bool hasContents(const std::string &path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && !fs::is_empty(path, ignored);
}

OutputLock::OutputLock(const Outputs &outputs, const Inputs &inputs)
    : checkpoint(outputs.checkpoint),
      best(isSameFile(outputs.best, outputs.checkpoint) ? "" : outputs.best),
      metrics(isSameFile(outputs.metrics, outputs.checkpoint) ||
                      isSameFile(outputs.metrics, outputs.best)
                  ? ""
                  : outputs.metrics) {
  std::vector<std::string> read = inputs.data;
  read.insert(read.end(), inputs.validation.begin(), inputs.validation.end());
  // Only a checkpoint may be the file that is resumed.
  if (!isSameFile(inputs.resumed, outputs.checkpoint) && !isSameFile(inputs.resumed, outputs.best))
    read.push_back(inputs.resumed);
  requireDistinctOutputs(
      {outputs.checkpoint, outputs.best, outputs.metrics, outputs.exported, outputs.trace},
      inputs.module, read);
  checkWritable(outputs);
  checkFolderWritable(outputs.adapterFolder);
  if (!outputs.mayOverwrite)
    checkNothingIsLost(outputs, inputs);
}

/// The file itself cannot be locked: it may not exist yet, and each save replaces it. So this locks
/// one byte of its folder, at an offset that is a hash of the file's name. Unlike a lock file, that
/// leaves nothing behind after a kill. A folder can only take read locks, which do not conflict, so
/// another run's lock is detected by asking whether a write lock would be possible.
OutputLock::Reservation::Reservation(const std::string &path) {
  std::error_code ignored;
  if (path.empty() || fs::is_other(path, ignored))
    return;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path), ignored);
  folder = open(resolved.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  struct flock lock = {};
  lock.l_type = F_RDLCK;
  lock.l_start = off_t(fs::hash_value(resolved.filename()) >> 2);
  lock.l_len = 1;
  if (fcntl(folder, F_OFD_SETLK, &lock) != 0)
    return; // The folder is missing, which the next check reports, or has no locks.
  lock.l_type = F_WRLCK;
  if (fcntl(folder, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) {
    close(folder);
    throw std::runtime_error(path + ": another run is writing this file; choose another path");
  }
}

OutputLock::Reservation::~Reservation() {
  if (folder >= 0)
    close(folder);
}

} // namespace dropforge
