#include "lib/Cache/Settings.h"

#include "lib/Support/Numbers.h"
#include "lib/Support/Text.h"

#include <sys/stat.h>
#include <unistd.h>

namespace dropforge::cache {
namespace {

namespace fs = std::filesystem;

/// A set-user-ID program sees no variables, so its caller cannot choose the code that it loads.
std::string_view getVariable(const char *name) {
  const char *value = secure_getenv(name);
  return value ? value : "";
}

/// Whether the default cache may be put below `base`. A missing home is not created. Nor does root
/// write to another user's, as it would under `sudo -E`, which would lock that user out.
bool canHoldCache(const fs::path &base) {
  struct stat status = {};
  return base.is_absolute() && stat(base.c_str(), &status) == 0 &&
         (geteuid() != 0 || status.st_uid == 0);
}

std::optional<fs::path> findDefaultFolder() {
  if (fs::path base = getVariable("XDG_CACHE_HOME"); base.is_absolute()) {
    std::error_code ignored;
    return canHoldCache(fs::exists(base, ignored) ? base : base.parent_path())
               ? std::optional(base / "dropforge")
               : std::nullopt;
  }
  fs::path home = getVariable("HOME");
  return canHoldCache(home) ? std::optional(home / ".cache" / "dropforge") : std::nullopt;
}

uint64_t findMaxBytes() {
  std::string_view given = getVariable("DROPFORGE_CACHE_SIZE"), digits = given;
  if (given.empty())
    return uint64_t(10) << 30;
  int shift = 0;
  if (size_t unit = std::string_view("KMGT").find(char(std::toupper(uint8_t(given.back()))));
      unit != std::string_view::npos) {
    shift = 10 * int(unit + 1);
    digits.remove_suffix(1);
  }
  std::optional<uint64_t> count = fromText<uint64_t>(digits);
  if (!count || *count == 0 || *count > UINT64_MAX >> shift)
    throw std::runtime_error("DROPFORGE_CACHE_SIZE must be a size such as 500M or 20G, but is " +
                             text::quote(given));
  return *count << shift;
}

} // namespace

std::optional<Settings> Settings::find(const CacheOptions &options) {
  std::optional<fs::path> folder = options.folder;
  if (folder->empty()) {
    folder = getVariable("DROPFORGE_CACHE");
    if (folder == "off" || folder == "0")
      return std::nullopt;
  }
  bool isNamed = !folder->empty();
  if (!isNamed)
    folder = options.onlyIfNamed ? std::nullopt : findDefaultFolder();
  if (!folder)
    return std::nullopt;
  return Settings{*folder, isNamed, options.maxBytes ? *options.maxBytes : findMaxBytes()};
}

} // namespace dropforge::cache
