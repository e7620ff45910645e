#include "tools/Train/OutputFiles.h"

#include "lib/Support/PendingFile.h"
#include "tools/Common/CommandLine.h"
#include "tools/Train/MetricsFile.h"

#include <fcntl.h>
#include <unistd.h>

namespace dropforge {
namespace {

namespace fs = std::filesystem;

/// An empty file, such as `mktemp` makes, holds no work.
bool hasContents(const std::string &path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && !fs::is_empty(path, ignored);
}

/// A model starts with the tag of its IR version.
bool isOnnxModel(const std::string &path) { return std::ifstream(path).get() == '\x08'; }

/// A file that cannot be written must not cost an epoch.
void checkWritable(const Outputs &outputs, const Inputs &inputs) {
  std::vector<std::string> others = {inputs.module, inputs.data, inputs.validation};
  for (const std::string *path :
       {&outputs.checkpoint, &outputs.metrics, &outputs.exported, &outputs.trace}) {
    if (path->empty())
      continue;
    if (std::ranges::any_of(others, std::bind_front(isSameFile, *path)) ||
        (path != &outputs.checkpoint && isSameFile(*path, inputs.resumed)))
      throw std::runtime_error(*path + ": this output would overwrite another of the run's files");
    try {
      PendingFile probe(others.emplace_back(*path));
    } catch (const std::system_error &error) {
      if (path != &outputs.checkpoint)
        throw;
      throw std::runtime_error(error.what() + std::string("; choose another --checkpoint"));
    }
  }
}

[[noreturn]] void refuseToReplace(const std::string &path, const char *option,
                                  const char *otherAdvice = "") {
  throw std::runtime_error(path + " exists, and this run would replace it; " + otherAdvice +
                           "choose another " + option + ", or add --overwrite");
}

void checkNothingIsLost(const Outputs &outputs, const Inputs &inputs) {
  bool resumes = !inputs.resumed.empty();
  if (hasContents(outputs.checkpoint) && !isSameFile(outputs.checkpoint, inputs.resumed))
    refuseToReplace(outputs.checkpoint, "--checkpoint",
                    resumes ? "" : "go on from it with --resume, ");
  if (hasContents(outputs.metrics) && !(resumes && MetricsFile::hasHeader(outputs.metrics)))
    refuseToReplace(outputs.metrics, "--metrics");
  // It may be the source of the module, or all that another run has saved.
  if (!resumes && hasContents(outputs.exported) && isOnnxModel(outputs.exported))
    refuseToReplace(outputs.exported, "--export");
}

} // namespace

OutputGuard::OutputGuard(const Outputs &outputs, const Inputs &inputs)
    : checkpoint(outputs.checkpoint),
      metrics(isSameFile(outputs.metrics, outputs.checkpoint) ? "" : outputs.metrics) {
  checkWritable(outputs, inputs);
  if (!outputs.mayOverwrite)
    checkNothingIsLost(outputs, inputs);
}

/// Two runs that start together both find no file, and each save replaces it, so the file itself
/// cannot be locked. Its folder is, at the byte that its name hashes to. That leaves nothing behind
/// after a kill. A folder takes only read locks, so a rival's is found by asking about a write
/// lock.
OutputGuard::Reservation::Reservation(const std::string &path) {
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

OutputGuard::Reservation::~Reservation() {
  if (folder >= 0)
    close(folder);
}

} // namespace dropforge
