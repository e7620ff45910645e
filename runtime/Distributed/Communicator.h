// The group of processes, or ranks, that train together, and the protocol that keeps them in step.
//
// A bare collective trusts every rank to make the same call. If one rank has failed or taken
// another path, the others hang, or add up unrelated bytes. So every collective operation here
// starts with a *rendezvous*:
//
//     rank 0   action ok      report {hash(claims), ok}    \             / all see the same
//     rank 1   action throws  report {hash(message), error} > allgather <  reports, so all
//     rank 2   action ok      report {hash(claims), ok}    /             \ decide alike
//
// 1. Each rank does the local work that can fail, such as checking its input or allocating.
// 2. The ranks allgather a small report of fixed size. It has the status of that work, and a hash
//    of the rank's *claims*: lines of text that say what it is about to do, and with which
//    settings.
// 3. If all have succeeded and the hashes are equal, they go on. A report also carries four numbers
//    to be summed, which saves most operations a second round trip.
// 4. If not, the rank at fault broadcasts its text, and every rank throws the same error. The ranks
//    are still in step, so the program may catch the error and go on.
//
// A rank that leaves says so in its report, so the others learn of it at their next rendezvous.
//
// A rank that has died or is stuck sends no report. Every collective is therefore non-blocking, and
// is polled against a deadline. After a timeout or an error of MPI, the ranks are out of step for
// good. An operation that has begun cannot be cancelled, so the network is abandoned, the memory
// that it may still write to is never freed, and all later calls fail with DF_COMMUNICATION_FAILED.

#ifndef DROPFORGE_RUNTIME_DISTRIBUTED_COMMUNICATOR_H
#define DROPFORGE_RUNTIME_DISTRIBUTED_COMMUNICATOR_H

#include "runtime/Distributed/Network.h"
#include "runtime/Failure.h"

#include <array>
#include <functional>
#include <optional>
#include <vector>

namespace dropforge::runtime {

class Communicator {
public:
  /// Collective. The arguments are those of `df_communicator_create`.
  Communicator(const void *mpiCommunicator, double timeout);
  Communicator(const Communicator &) = delete;
  ~Communicator();

  void setTimeout(double seconds);
  int getRank() const { return rank; }
  int getSize() const { return int(placements.size()); }
  /// This rank's index among the ranks of its machine.
  int getLocalRank() const;
  /// The cores that this rank may use, divided by the number of ranks that may use them too.
  int countOwnCores() const;
  /// Returns a number for a new trainer, from 1 on. Claims include it, so that ranks with several
  /// trainers notice if they call different ones.
  int registerTrainer() { return ++trainerCount; }

  /// What a rendezvous can sum over the ranks.
  using Numbers = std::array<double, 4>;
  /// Runs `action`, holds a rendezvous, and returns the sums of what the ranks' actions returned.
  /// Fails on all ranks if an action fails, or if the `claims` differ. Each line of those should
  /// complete a sentence that starts with "rank 3".
  Numbers rendezvousAndReduce(std::string_view claims, const std::function<Numbers()> &action);
  /// `rendezvousAndReduce` with nothing to sum.
  void rendezvous(std::string_view claims, const std::function<void()> &action = [] {}) {
    rendezvousAndReduce(claims, [&] { return action(), Numbers(); });
  }
  /// Attends the other ranks' next rendezvous, whatever it is for, and makes it fail with `reason`.
  void refuse(const char *reason, bool isLeaving);
  /// Holds a last rendezvous, which fails unless all ranks leave. Does nothing if one has been
  /// held.
  void leave();
  /// `leave` for a rank that is done. It waits without a deadline, and reports no failure.
  void leaveQuietly() noexcept;

  // The operations below check nothing. Each must follow a rendezvous, with no work in between that
  // can fail on one rank alone.

  /// Replaces each value by its sum over the ranks.
  void allReduce(std::span<double> values);
  void broadcast(void *data, size_t bytes, int root);
  Network &getNetwork() const { return *network; }
  /// Keeps an operation's memory alive until `await` succeeds, which is for ever if a rank is lost.
  void keepAlive(const Block &block) { inFlight.push_back(block); }
  /// Polls until all of the operations that `allReducer` has started are done, or the deadline
  /// passes.
  void await(AllReducer &allReducer);
  /// Runs `action`, which the other ranks rely on. If it fails, the ranks are out of step for good,
  /// so the network is abandoned, and this call and every later one fail.
  void runOrAbandon(const std::function<void()> &action);

private:
  /// Where a rank runs: its machine's name, and its affinity mask.
  struct Placement {
    std::array<char, 64> host;
    std::array<uint64_t, 16> cores;
  };
  /// What each rank contributes to a rendezvous.
  struct Report {
    uint64_t hash = 0, length = 0; ///< Of the claims, or of the failure's message.
    DfStatus status = DF_OK;
    int32_t isLeaving = 0;
    Numbers numbers = {};
  };

  void connect(const void *mpiCommunicator);
  /// Returns memory for an operation to use in place of the caller's, which an abandoned operation
  /// would outlive.
  char *stage(size_t bytes);
  void allGather(const void *own, void *all, size_t bytes);
  /// The rendezvous itself. `text` is this rank's claims, or its failure's message.
  Numbers exchangeReports(std::string_view text, Report own);
  /// The error that `reports` call for, which is the same on all ranks. Collective if there is one.
  std::optional<Failure> findFailure(std::string_view text);
  /// Collective. Returns the text whose hash rank `source` has reported.
  std::string fetchText(int source, std::string_view ownText);
  /// Such as "rank 3", or "rank 3 on node7" if that is not the machine of rank 0.
  std::string describeRank(int other) const;

  double timeout = 0;
  int rank = 0, trainerCount = 0, creatorPid;
  /// Null for a process on its own, and once the communicator is closed.
  std::unique_ptr<Network> network;
  std::vector<Placement> placements;
  std::vector<Report> reports;
  Block staging;
  /// What `keepAlive` has been given since the last `await`.
  std::vector<Block> inFlight;
  /// Once a rank has left or is lost, the error that every later call throws.
  std::optional<Failure> closedBy;
  /// Whether the network has been abandoned.
  bool isLost = false;
};

class Device;

/// Collective. Connects the ranks' GPUs. The result's allreduces work on device memory, and each
/// follows the work that `gpu` has queued when it starts. Exists only if `DROPFORGE_NCCL`.
std::unique_ptr<AllReducer> openNccl(Device &gpu, Communicator &ranks);

} // namespace dropforge::runtime

#endif
