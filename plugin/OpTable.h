// Which ops the compiler has. The answers come from its process, and then from the cache.

#ifndef DROPFORGE_PLUGIN_OPTABLE_H
#define DROPFORGE_PLUGIN_OPTABLE_H

#include "lib/Cache/Cache.h"
#include "plugin/Graph.h"

namespace dropforge::plugin {

class OpTable {
public:
  OpTable(Opsets opsets, const cache::Cache &cache);

  /// Asks the compiler about those of the `ops` that are new to the table.
  void learn(const std::set<Op> &ops);
  /// Why the compiler lacks one of the `ops`, which have been learnt. Empty if it has them all.
  std::string findMissing(const std::set<Op> &ops) const;

private:
  Opsets opsets;
  const cache::Cache &cache;
  cache::Digest subject;
  /// By an op's full name, why the compiler lacks it, or an empty string.
  std::map<std::string, std::string> reasons;
};

} // namespace dropforge::plugin

#endif
