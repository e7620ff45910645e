// The compile cache. It needs neither LLVM nor the compiler, so a program that finds all of its
// modules here never loads those.
//
//   Cache cache(CacheOptions(), libraryFolder);
//   Outcome outcome = cache.fetchOrCompile(source, options, hooks, [&](const Hooks &hooks) {
//     return Compiled{compile(source, path, options, hooks), path};
//   });
//   if (outcome.result.succeeded())
//     df_module_load(outcome.entry ? outcome.entry->getLoadPath().c_str() : path.c_str(), ...);

#ifndef DROPFORGE_LIB_CACHE_CACHE_H
#define DROPFORGE_LIB_CACHE_CACHE_H

#include "lib/Cache/Store.h"

namespace dropforge::cache {

struct Compiled {
  CompileResult result;
  /// The file that was written, which nobody else may change. Empty to store nothing.
  std::string path;
};

/// Compiles with the hooks that it is given, and with no cache. Its exceptions reach the caller.
using CompileFunction = std::function<Compiled(const Hooks &)>;

struct Outcome {
  CompileResult result;
  /// After a hit, the output. Otherwise that is wherever the `CompileFunction` put it.
  std::optional<Entry> entry;
};

/// Threads may share a cache, and opening one takes microseconds. It never fails a compilation: if
/// it cannot be used, everything is compiled, with a warning if the user had named the folder.
class Cache {
public:
  /// With no `options` there is no cache. `libraryFolder` holds the compiler's library, whose build
  /// ID is part of each key.
  Cache(const std::optional<CacheOptions> &options, std::filesystem::path libraryFolder);

  /// If this is false, a caller can save itself the hashing.
  bool isOn() const { return store.has_value(); }

  /// Finds the output for this model and these options, and replays its messages. Or else calls
  /// `compile` and stores what that wrote. Of several callers with one key, only one compiles.
  Outcome fetchOrCompile(const Source &source, const CompileOptions &options, const Hooks &hooks,
                         const CompileFunction &compile) const;
  /// The same for a model that the caller has hashed, weights and all, so that it need only be
  /// serialised after a miss. `name` is the `Source::path` that `compile` uses.
  Outcome fetchOrCompile(const Digest &model, const std::string &name,
                         const CompileOptions &options, const Hooks &hooks,
                         const CompileFunction &compile) const;

  /// A record is any bytes that a caller has derived from `subject` with the compiler's help. Like
  /// an output, it is found only with the same options, compiler and CPU.
  std::optional<std::string> findRecord(const Digest &subject, const CompileOptions &options) const;
  /// Replaces any earlier record. It never waits, and ignores a failure.
  void storeRecord(const Digest &subject, const CompileOptions &options,
                   std::string_view record) const;

  /// An attachment is a file that depends on no compiler. `contents` is a hash of what it holds.
  std::optional<Entry> findAttachment(const Digest &contents) const;
  /// Gives the new entry. It never waits, and gives nothing after a failure, or if the file is so
  /// large that it would crowd out the outputs.
  std::optional<Entry> storeAttachment(const Digest &contents, const Descriptor &file) const;

private:
  class Lookup;

  std::filesystem::path libraryFolder;
  std::optional<Settings> settings;
  std::optional<Store> store;
  /// Why the cache that the user asked for is off, or empty.
  std::string problem;
};

} // namespace dropforge::cache

#endif
