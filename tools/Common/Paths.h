// Keeps a command from writing over one of its own files.

#ifndef DROPFORGE_TOOLS_COMMON_PATHS_H
#define DROPFORGE_TOOLS_COMMON_PATHS_H

#include <string>
#include <vector>

namespace dropforge {

/// Whether writing to `path` would replace `other`. Neither has to exist. An empty path is no file,
/// and writing to a pipe or a device replaces nothing.
bool isSameFile(const std::string &path, const std::string &other);

/// Throws if one of the `outputs` is the module, one of the `inputs`, or another of the outputs.
void requireDistinctOutputs(const std::vector<std::string> &outputs, const std::string &module,
                            std::vector<std::string> inputs);

} // namespace dropforge

#endif
