// The simulated driver's stream capture and graphs. A graph is the list of the work that was queued
// during its capture, with the arguments that the work had then.

#include "test/cuda/stand_in/Driver.h"

#include <memory>
#include <set>
#include <thread>

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
};

struct CUgraphExec_st {
  /// Is shared with the launches that are queued, which outlive `cuGraphExecDestroy`.
  std::shared_ptr<const CUgraph_st> graph;
};

namespace standin {
namespace {

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool isInvalidated = false;
  CUgraph_st graph = {};
};

std::map<CUstream, Capture> captures;
std::set<CUgraphExec> executables;

EXPORT(cuStreamBeginCapture, [](CUstream stream, CUstreamCaptureMode mode) {
  require(findStream(stream) == stream, "the default stream cannot be captured");
  require(captures.try_emplace(stream, Capture{mode}).second, "the stream is capturing already");
  log("a capture in mode " + std::to_string(mode));
});
EXPORT(cuStreamIsCapturing, [](CUstream stream, CUstreamCaptureStatus *status) {
  auto found = captures.find(findStream(stream));
  *status = found == captures.end()       ? CU_STREAM_CAPTURE_STATUS_NONE
            : found->second.isInvalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
});
EXPORT(cuStreamEndCapture, [](CUstream stream, CUgraph *graph) {
  require(isCapturing(stream), "the stream is not capturing");
  Capture ended = std::move(captures.extract(stream).mapped());
  *graph = nullptr;
  require(ended.mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
              ended.thread == std::this_thread::get_id(),
          "a capture must end on the thread that began it");
  if (ended.isInvalidated)
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  *graph = new CUgraph_st(std::move(ended.graph));
  return CUDA_SUCCESS;
});
EXPORT(cuGraphDestroy, [](CUgraph graph) { delete graph; });

EXPORT(cuGraphInstantiateWithFlags, [](CUgraphExec *made, CUgraph graph, unsigned long long) {
  requireContext();
  if (isPlanted("no_memory_for_graph"))
    return CUDA_ERROR_OUT_OF_MEMORY;
  executables.insert(*made = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)});
  return CUDA_SUCCESS;
});
EXPORT(cuGraphExecDestroy, [](CUgraphExec executable) {
  requireContext();
  require(executables.erase(executable) == 1, "the graph has been destroyed");
  delete executable;
});
EXPORT(cuGraphLaunch, [](CUgraphExec executable, CUstream stream) {
  require(executables.contains(executable), "the graph has been destroyed");
  forbidInCapture(findStream(stream), "a graph cannot be launched in a capture");
  enqueue(findStream(stream), [graph = executable->graph] {
    // Work may change the arguments that it holds, so each replay runs a copy.
    for (const std::function<void()> &node : graph->nodes)
      std::function<void()>{node}();
  });
});

} // namespace

bool isCapturing(CUstream stream) { return captures.contains(stream); }

void capture(CUstream stream, std::function<void()> work) {
  Capture &current = captures.at(stream);
  require(!current.isInvalidated, "the capture has been invalidated");
  current.graph.nodes.push_back(std::move(work));
}

void forbidInCapture(CUstream stream, const char *rule) {
  if (isCapturing(stream))
    captures.at(stream).isInvalidated = true;
  require(!isCapturing(stream), rule);
}

/// The calling thread always has CUDA's default mode, which is the global one.
void forbidDuringCaptures(const char *rule) {
  bool isAllowed = true;
  for (auto &[stream, current] : captures) {
    bool isOwn = current.thread == std::this_thread::get_id();
    if (current.mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
        (isOwn && current.mode == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)) {
      current.isInvalidated = true;
      isAllowed = false;
    }
  }
  require(isAllowed, rule);
}

} // namespace standin
