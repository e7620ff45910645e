// Sums over the ranks' GPUs.

#include "runtime/CUDA/DropoutStates.h"
#include "runtime/Distributed/Communicator.h"

#include <algorithm>
#include <cstring>

#include <nccl.h>

// clang-format off
#define DF_NCCL_FUNCTIONS(X) \
  X(ncclGetErrorString) X(ncclGetLastError) X(ncclGetUniqueId) X(ncclCommInitRankConfig) \
  X(ncclCommAbort) X(ncclCommGetAsyncError) X(ncclAllReduce) X(ncclAllGather)
// clang-format on

namespace dropforge::runtime {
namespace cuda {
namespace {

struct Nccl {
  DF_NCCL_FUNCTIONS(DF_DECLARE_FUNCTION)
};

const Nccl &nccl() {
  static const Nccl loaded = [] {
    Nccl table = {};
    Library::search({"libnccl.so.2"}, "NCCL 2.14 or later: " + adviseInstalling("nvidia-nccl"),
                    [&](const Library &library) { DF_NCCL_FUNCTIONS(DF_BIND) });
    return table;
  }();
  return loaded;
}

} // namespace

template <>
void check(ncclResult_t status, const char *function) {
  if (status != ncclSuccess && status != ncclInProgress)
    fail(DF_DEVICE_FAILED, function, " failed: ", nccl().ncclGetErrorString.unchecked(status), " ",
         nccl().ncclGetLastError.unchecked(nullptr));
}

namespace {

/// What a rank tells the others of its GPU.
struct Member {
  CUuuid gpu;
  size_t dropoutStateBytes;
  std::array<char, 320> platform;
};

/// NCCL would only say "invalid usage".
void requireDistinctGpus(const std::vector<Member> &members) {
  for (size_t second = 0; second < members.size(); ++second)
    for (size_t first = 0; first < second; ++first)
      if (std::memcmp(&members[first].gpu, &members[second].gpu, sizeof(CUuuid)) == 0)
        fail(DF_DEVICE_FAILED, "ranks ", first, " and ", second,
             " have the same GPU, but each needs its own; start no more ranks on a machine than "
             "it has GPUs, and check CUDA_VISIBLE_DEVICES");
}

/// It has a stream of its own, so that the kernels go on meanwhile. NCCL's communicator is
/// non-blocking, so that the timeout also covers connecting.
class GpuSummer : public Summer {
public:
  GpuSummer(Device &gpu, Communicator &ranks)
      : gpu(gpu), kernels(getStream(gpu)), ranks(ranks), dropoutStates(findDropoutStates(gpu)) {
    ContextKeeper keeper = kernels.enter();
    ncclUniqueId id = {};
    std::vector<Member> members(ranks.getSize());
    ranks.meet("is connecting its GPU", [&] {
      stream = {driver().cuStreamCreate, driver().cuStreamDestroy, CU_STREAM_NON_BLOCKING};
      written = {driver().cuEventCreate, driver().cuEventDestroy, CU_EVENT_DISABLE_TIMING};
      members[ranks.getRank()] = introduce();
      if (const Nccl &library = nccl(); ranks.getRank() == 0)
        library.ncclGetUniqueId(&id);
    });
    ranks.broadcast(&id, sizeof id, 0);
    for (int rank = 0; rank < ranks.getSize(); ++rank)
      ranks.broadcast(&members[rank], sizeof(Member), rank);
    requireDistinctGpus(members);
    ranks.meet("has begun to connect its GPU", [&] {
      divideDropoutStates(members);
      ncclConfig_t settings = NCCL_CONFIG_INITIALIZER;
      settings.blocking = 0;
      // Destroying it in the usual way would wait for the other ranks.
      communicator = {nccl().ncclCommInitRankConfig,
                      nccl().ncclCommAbort,
                      ranks.getSize(),
                      id,
                      ranks.getRank(),
                      &settings};
    });
    ranks.await(*this);
  }

  ~GpuSummer() override {
    guard(nullptr, true, [&] { closing.emplace(kernels.getContext()); });
  }

  void startSum(const void *own, void *sum, size_t count, DfElementType type) override {
    ContextKeeper keeper = kernels.enter();
    prepareCollective();
    nccl().ncclAllReduce(own, sum, count, type == DF_FLOAT64 ? ncclFloat64 : ncclFloat32, ncclSum,
                         ncclComm_t(communicator), CUstream(stream));
  }

  void endPass(bool hasRun) override {
    if (!dropoutStates)
      return;
    ContextKeeper keeper = kernels.enter();
    if (!hasRun)
      dropoutStates->begin(*gpu.trainerKey);
    prepareCollective();
    auto *slots = static_cast<char *>(dropoutStates->getSlots().getData());
    size_t bytes = dropoutStates->getSlotSize();
    nccl().ncclAllGather(slots + ranks.getRank() * bytes, slots, bytes, ncclUint8,
                         ncclComm_t(communicator), CUstream(stream));
  }

  /// Waiting for the stream would never end if a rank had died.
  bool poll() override {
    ContextKeeper keeper = kernels.enter();
    ncclResult_t state = ncclSuccess;
    nccl().ncclCommGetAsyncError(ncclComm_t(communicator), &state);
    check(state, "NCCL's link between the GPUs");
    if (state == ncclInProgress || isAwaitingCall)
      return state == ncclSuccess;
    CUresult status = driver().cuStreamQuery.unchecked(stream);
    if (status != CUDA_ERROR_NOT_READY)
      check(status, "cuStreamQuery");
    return status == CUDA_SUCCESS;
  }

private:
  Member introduce() const {
    Member own = {kernels.getGpuId(), dropoutStates ? dropoutStates->getSize() : 0, {}};
    if (dropoutStates)
      dropoutStates->getPlatform().copy(own.platform.data(), own.platform.size() - 1);
    return own;
  }

  void divideDropoutStates(const std::vector<Member> &members) {
    std::vector<std::string> platforms;
    size_t largest = 0;
    for (const Member &member : members) {
      platforms.emplace_back(member.platform.data());
      largest = std::max(largest, member.dropoutStateBytes);
    }
    if (dropoutStates)
      dropoutStates->divide(ranks.getRank(), platforms, largest);
  }

  /// NCCL takes no call until it has put the last one in the stream. The collective must also
  /// follow the kernels that are queued.
  void prepareCollective() {
    isAwaitingCall = true;
    ranks.await(*this);
    isAwaitingCall = false;
    driver().cuEventRecord(CUevent(written), CUstream(kernels));
    driver().cuStreamWaitEvent(CUstream(stream), CUevent(written), 0);
  }

  /// First, so that the other members are destroyed in the stream's context.
  std::optional<ContextKeeper> closing;
  const Device &gpu;
  const Stream &kernels;
  Communicator &ranks;
  DropoutStates *dropoutStates;
  bool isAwaitingCall = false; ///< `poll` then waits for NCCL's call, and not for the transfer.
  Owned<CUstream> stream;
  Owned<CUevent> written;
  Owned<ncclComm_t> communicator;
};

} // namespace
} // namespace cuda

std::unique_ptr<Summer> openNccl(Device &gpu, Communicator &ranks) {
  return std::make_unique<cuda::GpuSummer>(gpu, ranks);
}

} // namespace dropforge::runtime
