// The interfaces to the libraries that carry collective operations: MPI and NCCL. No operation
// blocks, so that every wait can have a deadline.

#ifndef DROPFORGE_RUNTIME_DISTRIBUTED_NETWORK_H
#define DROPFORGE_RUNTIME_DISTRIBUTED_NETWORK_H

#include "dropforge/abi.h"
#include "dropforge/runtime.h"
#include "runtime/Memory.h"

#include <memory>

namespace dropforge::runtime {

/// All ranks must start the same operations in the same order. An operation's memory is in use
/// until `poll` returns true.
class AllReducer {
public:
  virtual ~AllReducer() = default;

  /// Is called after the last allreduce of the backward pass with `key`. GPUs start the allgather
  /// of cuDNN's dropout states here. `hasRun` is false if this rank's shard was empty, or its pass
  /// failed.
  virtual void endPass(const DfKey &key, bool hasRun) {}
  /// Starts to add up the ranks' `count` floats at `own` into `sum`. Every rank gets the same bits.
  virtual void startAllReduce(const void *own, void *sum, size_t count, DfElementType type) = 0;
  /// Makes progress on the operations that have been started, and returns whether all are done.
  virtual bool poll() = 0;
};

/// The collectives between the hosts' memories.
class Network : public AllReducer {
public:
  virtual int getRank() const = 0;
  virtual int getSize() const = 0;

  /// `all` gets each rank's `bytes`, in the ranks' order.
  virtual void startAllGather(const void *own, void *all, size_t bytes) = 0;
  virtual void startBroadcast(void *data, size_t bytes, int root) = 0;
  /// Replaces destruction once a rank is lost, since an operation that has begun cannot be
  /// cancelled. The memory that is `inUse` is never freed, because any later call of MPI may write
  /// to it.
  virtual void abandon(std::vector<Block> inUse) = 0;
};

/// Whether the program itself has loaded Open MPI and initialised it.
bool isMpiRunning();
/// Joins the `MPI_Comm` at that address, or if that is null MPI_COMM_WORLD, initialising MPI if
/// need be. Joining is itself non-blocking: poll the result until it is done, before any other use.
std::unique_ptr<Network> openMpi(const void *communicator);

} // namespace dropforge::runtime

#endif
