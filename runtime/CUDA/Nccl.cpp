// Sums over the ranks' GPUs.

#include "runtime/CUDA/Stream.h"
#include "runtime/Distributed/Communicator.h"

#include <nccl.h>

// clang-format off
#define DF_NCCL_FUNCTIONS(X) \
  X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetUniqueId) X(ncclCommInitRank) \
  X(ncclCommAbort) X(ncclCommGetAsyncError) X(ncclAllReduce)
// clang-format on

namespace dropforge::runtime {
namespace cuda {
namespace {

struct Nccl {
  DF_NCCL_FUNCTIONS(DF_DECLARE_FUNCTION)
};

const Nccl &nccl() {
  static const Nccl loaded = [] {
    Loader loader("libnccl.so.2", "install NCCL, as with 'pip install nvidia-nccl-cu13'");
    Nccl table = {};
    DF_NCCL_FUNCTIONS(DF_BIND)
    return table;
  }();
  return loaded;
}

} // namespace

template <>
void check(ncclResult_t status, const char *function) {
  if (status != ncclSuccess)
    fail(DF_DEVICE_FAILED, function, " failed: ", nccl().ncclGetErrorString.unchecked(status), " ",
         nccl().ncclGetLastError.unchecked(nullptr));
}

namespace {

/// It has a stream of its own, so that the kernels go on meanwhile.
class GpuSummer : public Summer {
public:
  GpuSummer(const Stream &kernels, Communicator &ranks) : kernels(kernels) {
    ContextKeeper keeper = kernels.enter();
    ncclUniqueId id = {};
    ranks.meet("is connecting its GPU", [&] {
      stream = {driver().cuStreamCreate, driver().cuStreamDestroy, CU_STREAM_NON_BLOCKING};
      written = {driver().cuEventCreate, driver().cuEventDestroy, CU_EVENT_DISABLE_TIMING};
      if (const Nccl &library = nccl(); ranks.getRank() == 0)
        library.ncclGetUniqueId(&id);
    });
    ranks.broadcast(&id, sizeof id, 0);
    // Destroying it in the usual way would wait for the other ranks.
    ranks.meet("has connected its GPU", [&] {
      communicator = {nccl().ncclCommInitRank, nccl().ncclCommAbort, ranks.getSize(), id,
                      ranks.getRank()};
    });
  }

  ~GpuSummer() override {
    guard(nullptr, true, [&] { closing.emplace(kernels.getContext()); });
  }

  void startSum(const void *own, void *sum, size_t count, DfElementType type) override {
    ContextKeeper keeper = kernels.enter();
    driver().cuEventRecord(CUevent(written), CUstream(kernels));
    driver().cuStreamWaitEvent(CUstream(stream), CUevent(written), 0);
    nccl().ncclAllReduce(own, sum, count, type == DF_FLOAT64 ? ncclFloat64 : ncclFloat32, ncclSum,
                         ncclComm_t(communicator), CUstream(stream));
  }

  /// Waiting for the stream would never end if a rank had died.
  bool poll() override {
    ContextKeeper keeper = kernels.enter();
    ncclResult_t state = ncclSuccess;
    nccl().ncclCommGetAsyncError(ncclComm_t(communicator), &state);
    check(state, "a sum over the GPUs");
    CUresult status = driver().cuStreamQuery.unchecked(stream);
    if (status != CUDA_ERROR_NOT_READY)
      check(status, "cuStreamQuery");
    return status == CUDA_SUCCESS;
  }

private:
  /// First, so that the other members are destroyed in the stream's context.
  std::optional<ContextKeeper> closing;
  const Stream &kernels;
  Owned<CUstream> stream;
  Owned<CUevent> written;
  Owned<ncclComm_t> communicator;
};

} // namespace
} // namespace cuda

std::unique_ptr<Summer> openNccl(const Device &gpu, Communicator &ranks) {
  return std::make_unique<cuda::GpuSummer>(cuda::getStream(gpu), ranks);
}

} // namespace dropforge::runtime
