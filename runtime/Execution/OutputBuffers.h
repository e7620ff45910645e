// Matches the buffers that a caller gives for outputs to an entry point's signature.

#ifndef DROPFORGE_RUNTIME_EXECUTION_OUTPUTBUFFERS_H
#define DROPFORGE_RUNTIME_EXECUTION_OUTPUTBUFFERS_H

#include "runtime/Device.h"

namespace dropforge::runtime {

/// Where a caller wants a run's outputs.
struct OutputPlaces {
  Tensors buffers = {};  ///< The caller's own, for some of the outputs.
  bool areOnGpu = false; ///< For all other outputs.
  /// If given, this provides the memory of all other outputs, as in `DfRequest`.
  void *(*allocate)(void *context, size_t index, const DfTensor *output) = nullptr;
  void *context = nullptr;
};

/// Fails unless the device can use the memory of a caller's `tensor`, whose shape has been checked.
/// `role` is "input" or "output".
void checkMemory(const Device &device, const Tensor &tensor, const char *role);

/// Fails unless each buffer names another of the `outputs`, has its type and its static sizes, is
/// in memory that the device can use, and overlaps no other buffer.
void checkOutputBuffers(const Device &device, std::span<const DfTensorInfo *const> outputs,
                        Tensors buffers);

/// The checked buffer for `output`, or null if there is none. Fails if their shapes differ.
const Tensor *findOutputBuffer(Tensors buffers, const DfTensor &output);

/// Gets the memory for output number `index` from `places.allocate`, and checks it.
void *askCallerForBuffer(const OutputPlaces &places, size_t index, const DfTensor &output);

/// Fails for an output that has a caller's buffer, but whose shape the run had to find.
[[noreturn]] void refuseDataDependentBuffer(const DfTensor &output);

} // namespace dropforge::runtime

#endif
