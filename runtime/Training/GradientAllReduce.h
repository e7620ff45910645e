// Adding up the ranks' gradients while the backward pass goes on.

#ifndef DROPFORGE_RUNTIME_TRAINING_GRADIENTALLREDUCE_H
#define DROPFORGE_RUNTIME_TRAINING_GRADIENTALLREDUCE_H

#include "runtime/Distributed/Communicator.h"
#include "runtime/Training/State.h"

#include <chrono>
#include <thread>

namespace dropforge::runtime {

/// The gradients lie in the order in which a pass finishes them, so a bucket is a range of bytes,
/// and nothing is copied to fill it.
class Exchange : private RunObserver {
public:
  Exchange(Communicator &communicator, Executor &executor, State &state, DfTraffic &traffic);
  /// All ranks must have met since each made its exchange.
  void connect();

  /// Runs the backward `pass`, and puts the sums of the ranks' gradients in the buffers of `role`.
  /// A pass that fails still takes part in every sum, and so does a null one, with zeros.
  void sumGradients(DfRole role, const std::function<void()> &pass);
  /// Makes the fresh statistics the sum of the ranks' own, each times its `share`.
  void blendStatistics(double share);

private:
  using Clock = std::chrono::steady_clock;

  struct Bucket {
    size_t offset, bytes;
    DfElementType type;
    int64_t readyAt; ///< As in `DfVariableInfo`.
  };

  void planBuckets();
  Summer &getSummer() const { return onGpu ? *onGpu : communicator.getNetwork(); }
  void startNext();
  void beforeLaunch(int64_t index) override;
  void betweenTasks() noexcept override;

  Communicator &communicator;
  Device &device;
  State &state;
  DfTraffic &traffic;
  std::vector<Bucket> buckets;
  Block ownGradients;
  std::vector<char> statisticBytes;
  std::vector<double> statistics;
  std::unique_ptr<Summer> onGpu;

  // Of the current pass.
  char *sums = nullptr;
  std::thread::id caller; ///< A pass moves to another thread if this one has a small stack.
  size_t started = 0;
  bool isIdle = true;
  Clock::time_point lastPoll;
};

} // namespace dropforge::runtime

#endif
