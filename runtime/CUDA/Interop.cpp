#include "runtime/CUDA/Interop.h"

#include "runtime/Failure.h"

#include <bit>

namespace dropforge::runtime::cuda {
namespace {

class Interop : public GpuInterop {
public:
  explicit Interop(const Stream &stream) : context(stream.getContext()), own(stream) {}
  ~Interop() override {
    ignoreFailure([&] { closing.emplace(context); });
  }

  int getGpu() const override { return context.getOrdinal(); }

  /// Looks at the first byte and the last. An allocator may map several allocations next to each
  /// other, so the two need not be in the same one.
  void checkMemory(const runtime::Tensor &tensor, const char *role) const override {
    auto refuse = [&](const auto &...parts) {
      fail(DF_INVALID_ARGUMENT, role, " ", quote(tensor.name), parts...);
    };
    ContextGuard contextGuard(context);
    Extent extent = tensor.getExtent();
    AddressInfo first(std::bit_cast<const void *>(extent.begin));
    bool isOnGpu = first.memoryType == CU_MEMORYTYPE_DEVICE;
    if (!tensor.isOnGpu) {
      if (isOnGpu && !first.isManaged)
        refuse(" is given as the host's memory, but is on GPU ", first.ordinal);
      return;
    }
    if (!isOnGpu && !first.isManaged)
      refuse(" is given as a GPU's memory, but is on the host or has been freed");
    if (first.ordinal != getGpu() && !first.isManaged)
      refuse(" is on GPU ", first.ordinal, ", but the session is on GPU ", getGpu());
    if (AddressInfo(std::bit_cast<const void *>(extent.end - 1)).memoryType != first.memoryType)
      refuse(" reaches beyond the end of its memory on the GPU");
  }

  void follow(CallerStream stream) override {
    ContextGuard contextGuard(context);
    requireNoCapture(stream);
    CUresult status = driver().cuEventRecord.unchecked(inputsReady, toHandle(stream));
    if (status == CUDA_ERROR_INVALID_HANDLE || status == CUDA_ERROR_INVALID_CONTEXT)
      fail(DF_INVALID_ARGUMENT, "the CUDA stream is not one of GPU ", getGpu(),
           ", which the session is on");
    check(status, "cuEventRecord");
    driver().cuStreamWaitEvent(own, CUevent(inputsReady), 0);
  }

  void signal(CallerStream stream) override {
    ContextGuard contextGuard(context);
    driver().cuEventRecord(CUevent(runDone), own);
    driver().cuStreamWaitEvent(toHandle(stream), CUevent(runDone), 0);
  }

  /// Another thread may be capturing the session's stream when an output is freed, so that waits
  /// for the event. The driver's own `cuMemFree` waits for the readers in other streams.
  Block allocate(size_t size) const override {
    return context.allocate(size,
                            [done = runDone] { driver().cuEventSynchronize.unchecked(done); });
  }

  void publishTo(CallerStream stream) const override {
    ContextGuard contextGuard(context);
    requireNoCapture(stream);
    driver().cuStreamWaitEvent(toHandle(stream), CUevent(runDone), 0);
  }

  void read(void *host, const void *data, size_t size) const override {
    ContextGuard contextGuard(context);
    driver().cuEventSynchronize(CUevent(runDone));
    if (size > 0)
      driver().cuMemcpyDtoH(host, CUdeviceptr(data), size);
  }

private:
  static CUstream toHandle(CallerStream stream) { return std::bit_cast<CUstream>(stream.handle); }

  /// An event would draw the session's stream into the caller's capture, whose replays would then
  /// repeat one key, and use buffers that the session may have freed.
  static void requireNoCapture(CallerStream stream) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult status = driver().cuStreamIsCapturing.unchecked(toHandle(stream), &capture);
    if (status == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || capture != CU_STREAM_CAPTURE_STATUS_NONE)
      fail(DF_INVALID_ARGUMENT,
           "the CUDA stream is capturing a graph, which a run cannot be part of; "
           "the session makes graphs of its own");
  }

  /// Set by the destructor. It is declared first, so that the events are destroyed while the
  /// context is current.
  std::optional<ContextGuard> closing;
  Context context;
  CUstream own;
  Owned<CUevent> inputsReady = makeEvent(), runDone = makeEvent();
};

} // namespace

std::shared_ptr<GpuInterop> makeInterop(const Stream &stream) {
  return std::make_shared<Interop>(stream);
}

} // namespace dropforge::runtime::cuda
