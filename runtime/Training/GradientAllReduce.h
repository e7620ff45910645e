// Allreduces the ranks' gradients in buckets, overlapped with the backward pass.
//
// The module says at which launch each gradient is final, and `VariableStore` lays the gradients
// out in that order. So a bucket is just a range of bytes, and nothing is copied to fill it:
//
//     gradients   | last layer ........................... first layer |
//     buckets     |   0   |   1   |   2   |    ...     |       n       |
//     final at    launch 12  launch 15  launch 21  ...  the pass's end
//
// Just before the launch at which a bucket's last gradient is final, the bucket's allreduce starts.
// All ranks have the same module, so all start the same allreduces in the same order. MPI makes
// progress only while it is polled, which the calling thread does between a kernel's tasks. NCCL
// has a stream of its own. Once the pass has ended, the remaining buckets start, and the rank waits
// for all of them.

#ifndef DROPFORGE_RUNTIME_TRAINING_GRADIENTALLREDUCE_H
#define DROPFORGE_RUNTIME_TRAINING_GRADIENTALLREDUCE_H

#include "runtime/Distributed/Communicator.h"
#include "runtime/Training/VariableStore.h"

#include <chrono>

namespace dropforge::runtime {

class GradientAllReduce : private LaunchObserver {
public:
  GradientAllReduce(Communicator &communicator, Device &device, VariableStore &variables,
                    DfTraffic &traffic);
  /// Collective, and must follow a rendezvous. Connects the ranks' GPUs, if the device is one.
  void connect();

  /// Runs the backward `pass`, whose key is `key`, and leaves the sums of the ranks' gradients in
  /// the buffers of `role`. If the pass throws, this rank still joins every allreduce before it
  /// rethrows. A null `pass` contributes zeros.
  void runWithAllReduce(const std::function<void()> &pass, DfRole role, const DfKey &key);
  /// Collective. Replaces the pending statistics by their weighted mean over the ranks, in which
  /// this rank has the weight `share`.
  void averageStatistics(double share);

private:
  using Clock = std::chrono::steady_clock;

  struct Bucket {
    size_t offset, bytes;
    DfElementType type;
    int64_t readyAt; ///< As in `DfVariableInfo`.
  };

  void planBuckets();
  AllReducer &getAllReducer() const { return onGpu ? *onGpu : communicator.getNetwork(); }
  /// Starts the allreduce of the first bucket that has not been started.
  void startNext();
  void beforeLaunch(int64_t index) override;
  void betweenTasks() noexcept override;

  Communicator &communicator;
  Device &device;
  VariableStore &variables;
  DfTraffic &traffic;
  std::vector<Bucket> buckets;
  /// Where the pass writes this rank's gradients, since an allreduce is never in place.
  Block ownGradients;
  /// The host's copy of the pending statistics.
  std::vector<char> statisticBytes;
  /// The same statistics as doubles, so that one allreduce serves all types.
  std::vector<double> statistics;
  /// NCCL, or null on a CPU.
  std::unique_ptr<AllReducer> onGpu;

  // The members below describe the current pass.
  char *sums = nullptr;
  size_t started = 0; ///< How many buckets have been started.
  bool isIdle = true; ///< Whether all of those are known to be done.
  Clock::time_point lastPoll;
};

} // namespace dropforge::runtime

#endif
