// The large initializers of a graph, as a file of external data that its partitions share.
// Failures throw a `std::runtime_error`.

#ifndef DROPFORGE_PLUGIN_WEIGHTS_H
#define DROPFORGE_PLUGIN_WEIGHTS_H

#include "lib/Cache/Cache.h"
#include "plugin/CompilerProcess.h"
#include "plugin/Graph.h"

namespace dropforge::plugin {

/// The file's layout. Its data is still in ONNX Runtime's memory.
class Weights {
public:
  /// Takes the initializers that the `readers` use.
  Weights(const Graph &graph, const NodeList &readers);

  /// The `TensorProto` of a constant value. A small one holds its data.
  std::string encode(size_t value) const;
  size_t getSize() const { return bytes; }
  cache::Digest hash() const;
  void write(const std::filesystem::path &path) const;

private:
  const Graph &graph;
  /// Each large value's place in the file.
  std::map<size_t, size_t> offsets;
  size_t bytes = 0;
};

/// The start of a file, in memory. Changes stay in this process.
struct Mapping {
  Mapping() = default;
  Mapping(const cache::Descriptor &file, size_t bytes);

  std::shared_ptr<char> data;
  size_t bytes = 0;
};

/// The file, kept open for the rare run that needs it after ONNX Runtime has freed its own copy. It
/// takes no memory until then. It is an entry of the cache, or else a deleted temporary file.
class KeptWeights {
public:
  /// `getPath` gives a file of the weights. It is not called if the cache has them.
  KeptWeights(const cache::Digest &digest, size_t bytes, const cache::Cache &cache,
              const std::function<std::filesystem::path()> &getPath);

  const cache::Digest &getDigest() const { return digest; }
  Mapping map() const;
  void write(const std::filesystem::path &path) const;

private:
  cache::Digest digest;
  size_t bytes;
  std::optional<cache::Entry> entry;
  cache::Descriptor temporary;
};

} // namespace dropforge::plugin

#endif
