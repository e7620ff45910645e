#include "tools/Common/Paths.h"

#include <algorithm>
#include <filesystem>
#include <functional>

namespace dropforge {

bool isSameFile(const std::string &path, const std::string &other) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (path.empty() || other.empty() || fs::is_other(path, error))
    return false;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path), error);
  return !error && resolved == fs::weakly_canonical(fs::absolute(other), error);
}

void requireDistinctOutputs(const std::vector<std::string> &outputs, const std::string &module,
                            std::vector<std::string> inputs) {
  std::vector<std::string> taken = std::move(inputs);
  for (const std::string &path : outputs) {
    if (isSameFile(path, module))
      throw std::runtime_error(path + ": this output would overwrite the module");
    if (std::ranges::any_of(taken, std::bind_front(isSameFile, path)))
      throw std::runtime_error(path + ": this output would overwrite another of the run's files");
    taken.push_back(path);
  }
}

} // namespace dropforge
