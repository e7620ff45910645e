// The collective operations that ranks need, none of which blocks.

#ifndef DROPFORGE_RUNTIME_DISTRIBUTED_NETWORK_H
#define DROPFORGE_RUNTIME_DISTRIBUTED_NETWORK_H

#include "dropforge/runtime.h"
#include "runtime/Memory.h"

#include <memory>

namespace dropforge::runtime {

/// All ranks must start the same sums in the same order. A sum's memory is in use until it is done.
class Summer {
public:
  virtual ~Summer() = default;

  /// Follows a backward pass's sums. GPUs start to gather the ranks' dropout states here. `hasRun`
  /// is false if this rank's part was empty, or its pass has failed.
  virtual void endPass(bool hasRun) {}
  /// Adds up the ranks' floats at `own`. Every rank gets the same bits.
  virtual void startSum(const void *own, void *sum, size_t count, DfElementType type) = 0;
  /// Moves what has been started along, and says whether all of it is done.
  virtual bool poll() = 0;
  /// Whether another thread than the caller's may start sums and poll, while the caller waits.
  virtual bool allowsOtherThreads() const { return true; }
};

/// Between the hosts' memories.
class Network : public Summer {
public:
  virtual int getRank() const = 0;
  virtual int getSize() const = 0;

  /// `all` gets each rank's `bytes`, in the ranks' order.
  virtual void startGather(const void *own, void *all, size_t bytes) = 0;
  virtual void startBroadcast(void *data, size_t bytes, int root) = 0;
  /// In place of the destructor once a rank is lost, since nothing that has begun can be cancelled.
  /// The memory that is `inUse` is never freed, because any later call of MPI may write to it.
  virtual void abandon(std::vector<Block> inUse) = 0;
};

/// Whether the program itself has loaded Open MPI and initialised it.
bool isMpiRunning();
/// Joins the `MPI_Comm` at that address, or else the world, which it starts if need be. The result
/// must be polled until it is done before anything is started.
std::unique_ptr<Network> openMpi(const void *communicator);

} // namespace dropforge::runtime

#endif
