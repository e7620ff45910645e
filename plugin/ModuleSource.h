// Gets a partition's module: from the cache, or else from the compiler.

#ifndef DROPFORGE_PLUGIN_MODULESOURCE_H
#define DROPFORGE_PLUGIN_MODULESOURCE_H

#include "plugin/Ort.h"
#include "plugin/PartitionModel.h"

#include <variant>

namespace dropforge::plugin {

/// What all partitions of a session share.
struct SessionContext {
  Settings settings;
  cache::Cache cache;
  Log log;
};

using ModulePointer = std::unique_ptr<DfModule, decltype(&df_module_release)>;

struct LoadedModule {
  ModulePointer pointer;
  /// Whether a valid run may prove the outputs' ranks wrong, after the module has announced them.
  bool assumesRanks;
};

/// Serves the partitions of one graph, which have one file of weights.
class ModuleSource {
public:
  /// `writeWeights` is called at most once, and only if something must be compiled.
  ModuleSource(const SessionContext &context, const cache::Digest &weightsDigest,
               std::function<void(const std::filesystem::path &)> writeWeights)
      : context(context), weightsDigest(weightsDigest), writeWeights(std::move(writeWeights)) {}

  /// The loaded module, or the error with which the compiler refuses these nodes. The cache keeps
  /// both. A failure that has nothing to do with the nodes throws a `std::runtime_error`.
  std::variant<LoadedModule, Message> get(const PartitionModel &model, const Signature &signature);
  /// The path of the file of weights, which is written if need be. It goes with this object.
  std::filesystem::path getWeightsPath();

private:
  ModulePointer load(std::optional<cache::Entry> &entry);

  const SessionContext &context;
  cache::Digest weightsDigest;
  std::function<void(const std::filesystem::path &)> writeWeights;
  bool hasWeights = false;
  CompilerProcess compiler;
};

} // namespace dropforge::plugin

#endif
