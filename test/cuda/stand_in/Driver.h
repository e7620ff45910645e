// What the parts of the simulated driver share.

#ifndef DROPFORGE_TEST_CUDA_STAND_IN_DRIVER_H
#define DROPFORGE_TEST_CUDA_STAND_IN_DRIVER_H

#include "test/cuda/stand_in/StandIn.h"

#define EXPORT(name, ...) STAND_IN_EXPORT(name, CUDA_ERROR_INVALID_VALUE, __VA_ARGS__)

namespace standin {

/// The GPU whose context is current on this thread. Fails if there is none.
int requireContext();

/// The stream that a handle stands for, which may be one of those for the default stream.
CUstream findStream(CUstream handle);
/// Runs the queued work of all streams.
void drainAll();

bool isCapturing(CUstream stream);
/// Adds `work` to the graph that the stream is capturing.
void capture(CUstream stream, std::function<void()> work);
/// If the stream is capturing, this invalidates the capture and fails with the `rule`.
void forbidInCapture(CUstream stream, const char *rule);
/// For a call that CUDA deems potentially unsafe, such as an allocation. It fails, and invalidates
/// the captures, if the mode of any capture prohibits it on this thread.
void forbidDuringCaptures(const char *rule);

} // namespace standin

#endif
