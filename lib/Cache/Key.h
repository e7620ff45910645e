// The key of a compilation: a hash of everything that its output depends on.

#ifndef DROPFORGE_LIB_CACHE_KEY_H
#define DROPFORGE_LIB_CACHE_KEY_H

#include "dropforge/Compiler.h"
#include "lib/Cache/Descriptor.h"
#include "lib/Cache/Digest.h"

#include <filesystem>
#include <set>

namespace dropforge::cache {

struct Key {
  /// Keys from before and after a compilation are equal only if nothing has changed meanwhile.
  bool operator==(const Key &) const = default;

  /// Names the entry. It covers the files' contents, but not where they are or how old.
  Digest digest;
  /// Covers the files' inodes and times, which reveal a change even if it has been undone.
  Digest versions;
  /// The files of external data that `digest` covers.
  std::set<std::string> externalFiles;
};

class KeyBuilder {
public:
  /// Starts with the options, the files that they name, the compiler in `libraryFolder`, and this
  /// CPU if the options ask for it.
  KeyBuilder(const CompileOptions &options, const std::filesystem::path &libraryFolder);

  /// Adds a model, with its external data.
  KeyBuilder &add(const Source &source);
  /// Adds a caller's own digest. `purpose` keeps the keys of different kinds of entry apart.
  KeyBuilder &add(std::string_view purpose, const Digest &digest);

  /// Nothing if an input is missing, or is one that can be read only once, such as a pipe.
  std::optional<Key> finish() const;

private:
  Descriptor addFile(const std::filesystem::path &path);
  void addExternalData(std::string_view model, const std::filesystem::path &folder);

  Hasher contents, versions;
  std::set<std::string> externalFiles;
  bool isComplete = true;
};

} // namespace dropforge::cache

#endif
