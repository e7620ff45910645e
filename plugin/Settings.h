// The provider's options.

#ifndef DROPFORGE_PLUGIN_SETTINGS_H
#define DROPFORGE_PLUGIN_SETTINGS_H

#include "dropforge/Compiler.h"

namespace dropforge::plugin {

struct Settings {
  /// Throws a `std::runtime_error` for an unknown name or an invalid value.
  void set(const std::string &name, const std::string &value);

  CompileOptions compile;
  /// The name and the value of each option that went into `compile`, for the compiler's process.
  std::vector<std::string> compileArguments;
  /// Nothing if the cache is off.
  std::optional<CacheOptions> cache = CacheOptions();
  /// Whether to claim even the partitions that are too small to gain from it.
  bool claimsAll = false;
  std::optional<uint64_t> seed;
  /// The most threads that a run borrows. With 0, that is one for each core.
  int threads = 0;
};

} // namespace dropforge::plugin

#endif
