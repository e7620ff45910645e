// Decides whether there is a cache, and where, from a caller's options and the environment.

#ifndef DROPFORGE_LIB_CACHE_SETTINGS_H
#define DROPFORGE_LIB_CACHE_SETTINGS_H

#include "dropforge/Compiler.h"

#include <filesystem>

namespace dropforge::cache {

struct Settings {
  /// Nothing if there is to be no cache. Throws a `std::runtime_error` for an invalid variable.
  static std::optional<Settings> find(const CacheOptions &options);

  std::filesystem::path folder;
  /// Whether the user chose the folder, and so should hear if it cannot be used.
  bool isNamed;
  uint64_t maxBytes;
};

} // namespace dropforge::cache

#endif
