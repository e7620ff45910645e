// The CUDA graphs of a session's runs.
//
// A graph holds the arguments of all its launches. So its key has all that those follow from: the
// entry point, the symbols' values, and each address in the `DfRunContext`. Whatever else changes
// from run to run, such as the random key and the learning rate, is in the GPU's memory, and is
// written before the replay. Workspaces and plans are not in the key: the stream's revision says
// when one is destroyed, and then all graphs are dropped.
//
// A run is captured when its key is among those of the last 64 that were launched kernel by kernel.
// Its plans and workspaces exist by then. A decoder, whose length grows in each step, thus captures
// nothing. A full cache gives up only a graph that has long been unused, so that many shapes in
// rotation do not evict each other.

#ifndef DROPFORGE_RUNTIME_CUDA_GRAPHCACHE_H
#define DROPFORGE_RUNTIME_CUDA_GRAPHCACHE_H

#include "runtime/CUDA/Stream.h"

namespace dropforge::runtime::cuda {

/// What a run's host code has queued. A replay skips that code, and has to know.
struct QueuedWork {
  int64_t launches = 0;
  bool hasChecks = false;
  bool usesDropoutStates = false;
};

struct Graph {
  std::string key;
  QueuedWork work;
  uint64_t lastUse = 0;
  bool isNew = true; ///< Whether it has yet to be captured.
  /// Null if the capture has failed, which is then not tried again.
  Owned<CUgraphExec> executable = {};
};

class GraphCache {
public:
  GraphCache(const Stream &stream, const DfDescriptor &descriptor)
      : stream(stream), symbolCount(descriptor.symbol_count) {}

  /// The run's graph, which is a new one if the run should be captured now. Null if the run should
  /// launch its kernels one by one. The result is valid until the next call.
  Graph *find(const Run &run);
  /// Notes that the run of the last `find` was launched kernel by kernel, and could be captured.
  void noteRun(const QueuedWork &work);
  void clear();

  /// Whether a graph would save time, and not take too much memory.
  static bool isWorthCapturing(const QueuedWork &work) {
    return work.launches > 1 && work.launches <= maxLaunches / 4;
  }

private:
  static constexpr size_t maxGraphs = 64;
  /// In all graphs together. The driver keeps some kilobytes for each launch.
  static constexpr int64_t maxLaunches = 1 << 16;
  /// After how many runs without a replay a graph may be evicted.
  static constexpr uint64_t staleAge = 1024;

  struct Sighting {
    size_t keyHash = 0;
    QueuedWork work;
  };

  void setKey(const Run &run);
  void followRevision();
  /// Evicts stale graphs until another fits, and returns whether it does.
  bool makeRoom(const QueuedWork &work);

  const Stream &stream;
  size_t symbolCount;
  uint64_t revision = 0, runCount = 0, sightingCount = 0;
  std::vector<Graph> graphs;
  std::array<Sighting, maxGraphs> sightings; ///< A ring.
  std::string key;                           ///< Of the current run.
};

} // namespace dropforge::runtime::cuda

#endif
