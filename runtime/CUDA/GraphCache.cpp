#include "runtime/CUDA/GraphCache.h"

#include <algorithm>
#include <numeric>

namespace dropforge::runtime::cuda {

void GraphCache::setKey(const Run &run) {
  auto append = [&]<typename Value>(const Value *values, size_t count) {
    key.append(reinterpret_cast<const char *>(values), count * sizeof(Value));
  };
  const DfRunContext &context = run.context;
  std::array<const void *, 3> singles = {&run.entry, context.arena, context.key};
  key.clear();
  append(singles.data(), singles.size());
  append(context.symbols, symbolCount);
  append(context.inputs, run.entry.input_count);
  append(context.outputs, run.entry.output_count);
  for (const std::vector<void *> &addresses : run.state)
    append(addresses.data(), addresses.size());
}

void GraphCache::clear() {
  graphs.clear();
  sightings = {};
}

void GraphCache::followRevision() {
  if (revision != stream.getRevision())
    clear();
  revision = stream.getRevision();
}

bool GraphCache::makeRoom(const QueuedWork &work) {
  auto addLaunches = [](int64_t sum, const Graph &graph) { return sum + graph.work.launches; };
  while (graphs.size() == maxGraphs ||
         std::accumulate(graphs.begin(), graphs.end(), work.launches, addLaunches) > maxLaunches) {
    auto oldest = std::ranges::min_element(graphs, {}, &Graph::lastUse);
    if (runCount - oldest->lastUse < staleAge)
      return false;
    graphs.erase(oldest); // The driver keeps a graph until its launches are done.
  }
  return true;
}

Graph *GraphCache::find(const Run &run) {
  followRevision();
  setKey(run);
  ++runCount;
  if (auto found = std::ranges::find(graphs, key, &Graph::key); found != graphs.end()) {
    found->lastUse = runCount;
    return &*found;
  }
  auto *seen = std::ranges::find(sightings, std::hash<std::string>()(key), &Sighting::keyHash);
  if (seen == sightings.end() || !makeRoom(seen->work))
    return nullptr;
  return &graphs.emplace_back(Graph{key, seen->work, runCount});
}

void GraphCache::noteRun(const QueuedWork &work) {
  followRevision();
  sightings[sightingCount++ % sightings.size()] = {std::hash<std::string>()(key), work};
}

} // namespace dropforge::runtime::cuda
