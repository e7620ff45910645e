// The processes that train together.

#ifndef DROPFORGE_RUNTIME_DISTRIBUTED_COMMUNICATOR_H
#define DROPFORGE_RUNTIME_DISTRIBUTED_COMMUNICATOR_H

#include "runtime/Distributed/Network.h"
#include "runtime/Failure.h"

#include <array>
#include <functional>
#include <optional>
#include <vector>

namespace dropforge::runtime {

/// All that ranks do together begins with a meeting, in which each says what it is doing, or how it
/// has failed. So a rank that fails, leaves or takes another path gives every rank the same error,
/// where bare collectives would hang or add up unrelated bytes.
class Communicator {
public:
  /// As `df_communicator_create`.
  Communicator(const void *mpiCommunicator, double timeout);
  Communicator(const Communicator &) = delete;
  ~Communicator();

  void setTimeout(double seconds);
  int getRank() const { return rank; }
  int getSize() const { return int(places.size()); }
  /// Among the ranks of this machine.
  int getLocalRank() const;
  /// This rank's part of the cores that it may use, which other ranks may use too.
  int countOwnCores() const;
  /// Numbers the trainers from 1, alike on all ranks.
  int enrol() { return ++trainerCount; }

  using Numbers = std::array<double, 4>;
  /// Runs `action`, meets, and gives the sums of what the ranks' actions gave. It fails on all
  /// ranks if an action does, or if their `claims` differ. Those are lines that complete "rank 3
  /// ...".
  Numbers meetAndSum(std::string_view claims, const std::function<Numbers()> &action);
  void meet(std::string_view claims, const std::function<void()> &action = [] {}) {
    meetAndSum(claims, [&] { return action(), Numbers(); });
  }
  /// Attends the others' next meeting, whatever it is for, and makes it fail.
  void refuse(const char *reason, bool isLeaving);
  /// The last meeting, unless there has been one.
  void leave();
  /// The same for a rank that is done, and waits for the others however long they take.
  void leaveQuietly() noexcept;

  // These must follow a meeting, with nothing between that can fail on one rank alone.
  void sum(std::span<double> values);
  void broadcast(void *data, size_t bytes, int root);
  Network &getNetwork() const { return *network; }
  /// Keeps the memory of a sum alive until `await` succeeds, which is for ever if a rank is lost.
  void hold(const Block &block) { held.push_back(block); }
  /// Waits until all of its sums are done, or fails at the timeout.
  void await(Summer &summer);
  /// Runs `action`. If that fails the ranks are out of step for good, and so does every later call.
  void communicate(const std::function<void()> &action);

private:
  struct Place {
    std::array<char, 64> host;
    std::array<uint64_t, 16> cores;
  };
  struct Statement {
    uint64_t hash = 0, length = 0; ///< Of the claims, or of the failure's message.
    DfStatus status = DF_OK;
    int32_t isLeaving = 0;
    Numbers numbers = {};
  };

  void connect(const void *mpiCommunicator);
  /// Gives memory for an operation to use in place of the caller's, which it could outlive.
  char *stage(size_t bytes);
  void gather(const void *own, void *all, size_t bytes);
  Numbers confer(std::string_view text, Statement own);
  std::optional<Failure> findDiscord(std::string_view text);
  std::string hear(int speaker, std::string_view ownText);
  std::string describe(int other) const;

  double timeout = 0;
  int rank = 0, trainerCount = 0, creator;
  std::unique_ptr<Network> network; ///< Null for a rank on its own, and after the last meeting.
  std::vector<Place> places;
  std::vector<Statement> statements;
  Block staging;
  std::vector<Block> held;
  /// Why there are no more meetings.
  std::optional<Failure> end;
  bool isLost = false;
};

class Device;

/// Collective. Its sums are in a GPU's memory, and follow what that has queued when they start.
std::unique_ptr<Summer> openNccl(Device &gpu, Communicator &ranks);

} // namespace dropforge::runtime

#endif
