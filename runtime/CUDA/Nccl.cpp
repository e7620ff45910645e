// The allreduce of gradients between GPUs, by NCCL. Rendezvous still go through MPI.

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
struct RankInfo {
  CUuuid gpu;
  size_t dropoutStateBytes;
  std::array<char, 320> platform;
};

/// Fails if two ranks have the same GPU, for which NCCL would only say "invalid usage".
void requireDistinctGpus(const std::vector<RankInfo> &infos) {
  for (size_t second = 0; second < infos.size(); ++second)
    for (size_t first = 0; first < second; ++first)
      if (std::memcmp(&infos[first].gpu, &infos[second].gpu, sizeof(CUuuid)) == 0)
        fail(DF_DEVICE_FAILED, "ranks ", first, " and ", second,
             " have the same GPU, but each needs its own; start no more ranks on a machine than "
             "it has GPUs, and check CUDA_VISIBLE_DEVICES");
}

/// The collectives run on a stream of their own, so that they overlap the backward pass's kernels.
/// NCCL's communicator is non-blocking, so that the timeout also covers connecting.
class NcclAllReducer : public AllReducer {
public:
  NcclAllReducer(Device &gpu, Communicator &ranks)
      : kernels(getStream(gpu)), ranks(ranks), dropoutStates(findDropoutStates(gpu)) {
    ContextGuard contextGuard = kernels.enter();
    ncclUniqueId id = {};
    std::vector<RankInfo> infos(ranks.getSize());
    ranks.rendezvous("is connecting its GPU", [&] {
      stream = {driver().cuStreamCreate, driver().cuStreamDestroy, CU_STREAM_NON_BLOCKING};
      kernelsDone = makeEvent();
      infos[ranks.getRank()] = describeOwnGpu();
      if (const Nccl &library = nccl(); ranks.getRank() == 0)
        library.ncclGetUniqueId(&id);
    });
    ranks.broadcast(&id, sizeof id, 0);
    for (int rank = 0; rank < ranks.getSize(); ++rank)
      ranks.broadcast(&infos[rank], sizeof(RankInfo), rank);
    requireDistinctGpus(infos);
    ranks.rendezvous("has begun to connect its GPU", [&] {
      assignDropoutSlots(infos);
      ncclConfig_t settings = NCCL_CONFIG_INITIALIZER;
      settings.blocking = 0;
      // The communicator is aborted at the end, since ncclCommDestroy would wait for the other
      // ranks.
      communicator = {nccl().ncclCommInitRankConfig,
                      nccl().ncclCommAbort,
                      ranks.getSize(),
                      id,
                      ranks.getRank(),
                      &settings};
    });
    ranks.await(*this);
  }

  ~NcclAllReducer() override {
    ignoreFailure([&] { closing.emplace(kernels.getContext()); });
  }

  void startAllReduce(const void *own, void *sum, size_t count, DfElementType type) override {
    ContextGuard contextGuard = kernels.enter();
    prepareCollective();
    nccl().ncclAllReduce(own, sum, count, type == DF_FLOAT64 ? ncclFloat64 : ncclFloat32, ncclSum,
                         ncclComm_t(communicator), CUstream(stream));
  }

  void endPass(const DfKey &key, bool hasRun) override {
    if (!dropoutStates)
      return;
    ContextGuard contextGuard = kernels.enter();
    // A rank that drew no masks must still advance its snapshots along with the others.
    if (!hasRun)
      dropoutStates->begin(key);
    prepareCollective();
    auto *slots = static_cast<char *>(dropoutStates->getSlots().getData());
    size_t bytes = dropoutStates->getSlotSize();
    nccl().ncclAllGather(slots + ranks.getRank() * bytes, slots, bytes, ncclUint8,
                         ncclComm_t(communicator), CUstream(stream));
  }

  /// Queries the stream, since synchronizing with it would never end if a rank had died.
  bool poll() override {
    ContextGuard contextGuard = kernels.enter();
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
  RankInfo describeOwnGpu() const {
    RankInfo own = {kernels.getGpuId(), dropoutStates ? dropoutStates->getSize() : 0, {}};
    if (dropoutStates)
      dropoutStates->getPlatform().copy(own.platform.data(), own.platform.size() - 1);
    return own;
  }

  void assignDropoutSlots(const std::vector<RankInfo> &infos) {
    std::vector<std::string> platforms;
    size_t largest = 0;
    for (const RankInfo &info : infos) {
      platforms.emplace_back(info.platform.data());
      largest = std::max(largest, info.dropoutStateBytes);
    }
    if (dropoutStates)
      dropoutStates->setRanks(ranks.getRank(), platforms, largest);
  }

  /// Waits until NCCL has put its last call in the stream, since it takes no other before that.
  /// Then makes the stream wait for the kernels that are queued, which compute the collective's
  /// input.
  void prepareCollective() {
    isAwaitingCall = true;
    ranks.await(*this);
    isAwaitingCall = false;
    driver().cuEventRecord(CUevent(kernelsDone), CUstream(kernels));
    driver().cuStreamWaitEvent(CUstream(stream), CUevent(kernelsDone), 0);
  }

  /// Set by the destructor. It is declared first, so that the other members are destroyed while the
  /// GPU's context is current.
  std::optional<ContextGuard> closing;
  const Stream &kernels;
  Communicator &ranks;
  DropoutStates *dropoutStates;
  /// Whether `poll` only waits for NCCL to accept its last call, and not for the transfer.
  bool isAwaitingCall = false;
  Owned<CUstream> stream;
  Owned<CUevent> kernelsDone;
  Owned<ncclComm_t> communicator;
};

} // namespace
} // namespace cuda

std::unique_ptr<AllReducer> openNccl(Device &gpu, Communicator &ranks) {
  return std::make_unique<cuda::NcclAllReducer>(gpu, ranks);
}

} // namespace dropforge::runtime
