// Helpers for the readers of files, which report failures by throwing a `std::runtime_error`.

#ifndef DROPFORGE_LIB_SUPPORT_FILES_H
#define DROPFORGE_LIB_SUPPORT_FILES_H

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>

namespace dropforge {

/// Runs `action`. If that throws, puts `subject`, such as a file's path, before the message.
auto withErrorPrefix(const std::string &subject, auto action) {
  try {
    return action();
  } catch (const std::runtime_error &error) {
    throw std::runtime_error(subject + ": " + error.what());
  }
}

using File = std::unique_ptr<FILE, int (*)(FILE *)>;

/// Opens a file for reading. A failure's message leaves out the path.
inline File openFile(const std::string &path) {
  File file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file || std::filesystem::is_directory(path))
    throw std::runtime_error(std::strerror(file ? EISDIR : errno));
  return file;
}

} // namespace dropforge

#endif
