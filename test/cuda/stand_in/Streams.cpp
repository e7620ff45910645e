// The simulated driver's streams and events. Work runs only when the host waits for it, or when
// another stream's work that the host waits for depends on it through an event.

#include "test/cuda/stand_in/Driver.h"

#include <memory>
#include <set>

namespace standin {
namespace {

std::set<CUstream> streams;

void requireLive(CUstream stream) {
  require(streams.contains(stream), "the stream is not a live one of the caller's own");
}

void runNext(CUstream stream) {
  std::function<void()> work = std::move(stream->queue.front());
  stream->queue.pop_front();
  work();
}

/// An event refers to the point in a stream at which it was last recorded.
struct Event {
  void reach() const {
    while (stream && !*isReached && streams.contains(stream) && !stream->queue.empty())
      runNext(stream);
  }

  int gpu;
  CUstream stream = nullptr;
  std::shared_ptr<bool> isReached = nullptr;
};

Event &toEvent(CUevent event) { return *reinterpret_cast<Event *>(event); }

EXPORT(cuStreamCreate, [](CUstream *stream, unsigned) {
  streams.insert(*stream = new CUstream_st{{}, {}, requireContext()});
});
EXPORT(cuStreamDestroy, [](CUstream stream) {
  drain(stream);
  streams.erase(stream);
  delete stream;
});
EXPORT(cuStreamSynchronize, [](CUstream stream) {
  if (isPlanted("missing_sync"))
    findStream(stream)->queue.clear();
  drain(findStream(stream));
});

EXPORT(cuStreamQuery, [](CUstream stream) {
  drain(stream);
  if (isPlanted("missing_query"))
    stream->transfers.clear();
  // Each query ends at most one transfer, so that a caller which does not poll again is caught.
  if (!stream->transfers.empty() && stream->transfers.front()())
    stream->transfers.pop_front();
  return stream->transfers.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
});

EXPORT(cuEventCreate, [](CUevent *event, unsigned) {
  *event = reinterpret_cast<CUevent>(new Event{requireContext()});
});
EXPORT(cuEventDestroy, [](CUevent event) { delete &toEvent(event); });
EXPORT(cuEventRecord, [](CUevent event, CUstream handle) {
  CUstream stream = findStream(handle);
  if (stream->gpu != toEvent(event).gpu)
    return CUDA_ERROR_INVALID_HANDLE;
  forbidInCapture(stream, "the stand-in captures no events");
  auto isReached = std::make_shared<bool>();
  enqueue(stream, [isReached] { *isReached = true; });
  toEvent(event) = {stream->gpu, stream, isReached};
  return CUDA_SUCCESS;
});
EXPORT(cuStreamWaitEvent, [](CUstream stream, CUevent event, unsigned) {
  forbidInCapture(findStream(stream), "a capture cannot wait for an event from outside it");
  enqueue(findStream(stream), [point = toEvent(event)] {
    if (!isPlanted("missing_event"))
      point.reach();
  });
});
EXPORT(cuEventSynchronize, [](CUevent event) {
  forbidDuringCaptures("the host cannot wait for an event during a capture");
  if (!isPlanted("missing_event"))
    toEvent(event).reach();
});

} // namespace

/// Only the driver's own calls go through here. The libraries must not use the default stream.
CUstream findStream(CUstream handle) {
  if (handle && handle != CU_STREAM_LEGACY)
    return requireLive(handle), handle;
  static std::map<int, CUstream_st> defaults;
  CUstream stream = &defaults[requireContext()];
  stream->gpu = requireContext();
  return *streams.insert(stream).first;
}

void drain(CUstream stream) {
  requireLive(stream);
  forbidInCapture(stream, "the host cannot wait for a stream that is capturing");
  while (!stream->queue.empty())
    runNext(stream);
}

void drainAll() {
  for (CUstream stream : streams)
    while (!stream->queue.empty())
      runNext(stream);
}

void enqueue(CUstream stream, std::function<void()> work) {
  requireContext();
  requireLive(stream);
  if (isCapturing(stream))
    return capture(stream, std::move(work));
  // STAND_IN_PLANS_ONLY drops all work. That lets a test plan the calls of real models, whose
  // kernels would take hours to interpret.
  if (!std::getenv("STAND_IN_PLANS_ONLY"))
    stream->queue.push_back(std::move(work));
}

} // namespace standin
