#include "runtime/Distributed/Communicator.h"

#include "runtime/CPU/Cores.h"
#include "runtime/Distributed/Launcher.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <thread>

#include <sched.h>
#include <unistd.h>

namespace dropforge::runtime {

using namespace std::chrono_literals;

/// The line of `text` that holds the character at `position`.
static std::string quoteLine(std::string_view text, size_t position) {
  size_t start = text.substr(0, position).rfind('\n') + 1;
  std::string_view line = text.substr(start, text.find('\n', start) - start);
  return line.empty() ? "says nothing more" : printable(line);
}

Communicator::Communicator(const void *mpiCommunicator, double seconds) : creatorPid(getpid()) {
  setTimeout(seconds);
  connect(mpiCommunicator);

  Placement own = {};
  gethostname(own.host.data(), own.host.size() - 1);
  static_assert(sizeof own.cores == sizeof(cpu_set_t));
  sched_getaffinity(0, sizeof own.cores, reinterpret_cast<cpu_set_t *>(own.cores.data()));
  placements.assign(network ? network->getSize() : 1, own);
  reports.resize(placements.size());
  if (!network)
    return;
  rank = network->getRank();
  await(*network);
  allGather(&own, placements.data(), sizeof own);
}

void Communicator::connect(const void *mpiCommunicator) {
  std::optional<Launcher> launcher = findLauncher();
  if (mpiCommunicator || isMpiRunning()) {
    network = openMpi(mpiCommunicator);
  } else if (launcher) {
    try {
      network = openMpi(nullptr);
    } catch (const Failure &cause) {
      fail(cause.status, "this is one of several ranks (", printable(launcher->evidence), "), but ",
           cause.what());
    }
  }
  if (mpiCommunicator || !launcher || !launcher->ranks || network->getSize() == *launcher->ranks)
    return;
  await(*network);
  fail(DF_COMMUNICATION_FAILED, "the launcher has started ", *launcher->ranks, " ranks (",
       printable(launcher->evidence), "), but Open MPI sees ", network->getSize(),
       "; use its own mpirun, or srun --mpi=pmix");
}

Communicator::~Communicator() { leaveQuietly(); }

void Communicator::setTimeout(double seconds) {
  if (!(seconds >= 0))
    fail(DF_INVALID_ARGUMENT, "the timeout must be a positive number of seconds, but is ", seconds);
  timeout = seconds == 0 ? DF_DEFAULT_TIMEOUT : seconds;
}

int Communicator::getLocalRank() const {
  return int(std::ranges::count(std::span(placements).first(rank), placements[rank].host,
                                &Placement::host));
}

int Communicator::countOwnCores() const {
  const Placement &own = placements[rank];
  auto sharers = std::ranges::count_if(placements, [&](const Placement &other) {
    return other.host == own.host &&
           !std::ranges::equal(own.cores, other.cores, [](auto a, auto b) { return !(a & b); });
  });
  return std::max(countUsableCores() / std::max(int(sharers), 1), 1);
}

std::string Communicator::describeRank(int other) const {
  return "rank " + std::to_string(other) +
         (placements[other].host == placements[0].host
              ? ""
              : " on " + printable(placements[other].host.data()));
}

Communicator::Numbers Communicator::rendezvousAndReduce(std::string_view claims,
                                                        const std::function<Numbers()> &action) {
  if (closedBy)
    throw Failure(*closedBy);
  Report own = {};
  DfError error;
  own.status = catchAsStatus(&error, true, [&] { own.numbers = action(); });
  if (own.status == DF_OK)
    return exchangeReports(claims, own);
  DfFixIt fix = lastFixIt;
  try {
    return exchangeReports(error.message, own);
  } catch (Failure &agreed) {
    // Only text travels between ranks. If that text is this rank's own, its fix-it still applies.
    if (std::string_view text = agreed.what(); fix.option && text.ends_with(error.message)) {
      fix.offset += text.size() - std::strlen(error.message);
      agreed.fix = fix;
    }
    throw;
  }
}

void Communicator::refuse(const char *reason, bool isLeaving) {
  try {
    exchangeReports(reason, {.status = DF_RUN_FAILED, .isLeaving = isLeaving});
  } catch (const Failure &) {
    if (isLost)
      throw;
  }
}

void Communicator::leave() {
  if (!closedBy || isLost)
    exchangeReports("has left", {.isLeaving = 1});
}

void Communicator::leaveQuietly() noexcept {
  timeout = INFINITY;
  // A forked child must not touch its parent's connections.
  if (getpid() == creatorPid)
    ignoreFailure([&] { leave(); });
  else
    std::ignore = network.release(); // NOLINT(bugprone-unused-return-value)
}

Communicator::Numbers Communicator::exchangeReports(std::string_view text, Report own) {
  own.hash = std::hash<std::string_view>()(text);
  own.length = text.size();
  reports[rank] = own;
  allGather(&own, reports.data(), sizeof own);

  std::optional<Failure> failure = findFailure(text);
  if (auto leaver = std::ranges::find(reports, 1, &Report::isLeaving); leaver != reports.end()) {
    closedBy =
        failure.value_or(Failure(DF_INVALID_ARGUMENT, "the ranks have left the communicator"));
    network.reset();
  }
  if (failure)
    throw Failure(*failure);
  Numbers sums = {};
  for (const Report &report : reports)
    std::ranges::transform(sums, report.numbers, sums.begin(), std::plus());
  return sums;
}

std::optional<Failure> Communicator::findFailure(std::string_view text) {
  auto findRank = [&](auto test) {
    return int(std::ranges::find_if(reports, test) - reports.begin());
  };
  int failed = findRank([](const Report &other) { return other.status != DF_OK; });
  int differing = findRank([&](const Report &other) { return other.hash != reports[0].hash; });
  // If all ranks have failed in the same way, the message names none of them.
  if (failed < getSize())
    return Failure(reports[failed].status,
                   (differing < getSize() ? describeRank(failed) + ": " : "") +
                       fetchText(failed, text));
  if (differing == getSize())
    return std::nullopt;
  std::string first = fetchText(0, text) + "\n", second = fetchText(differing, text) + "\n";
  size_t position = std::ranges::mismatch(first, second).in1 - first.begin();
  return Failure(DF_RANKS_DISAGREE, "the ranks disagree: rank 0 " + quoteLine(first, position) +
                                        ", but " + describeRank(differing) + " " +
                                        quoteLine(second, position));
}

std::string Communicator::fetchText(int source, std::string_view ownText) {
  std::string text(ownText);
  text.resize(reports[source].length);
  broadcast(text.data(), text.size(), source);
  return text;
}

char *Communicator::stage(size_t bytes) {
  if (bytes > staging.getSize())
    staging = Block(bytes);
  keepAlive(staging);
  return static_cast<char *>(staging.getData());
}

void Communicator::allGather(const void *own, void *all, size_t bytes) {
  runOrAbandon([&] {
    if (!network)
      return;
    char *staged = stage(bytes * (getSize() + 1));
    std::memcpy(staged, own, bytes);
    network->startAllGather(staged, staged + bytes, bytes);
    await(*network);
    std::memcpy(all, staged + bytes, bytes * getSize());
  });
}

void Communicator::allReduce(std::span<double> values) {
  if (!network || values.empty())
    return;
  runOrAbandon([&] {
    size_t bytes = values.size_bytes();
    char *staged = stage(2 * bytes);
    std::memcpy(staged, values.data(), bytes);
    network->startAllReduce(staged, staged + bytes, values.size(), DF_FLOAT64);
    await(*network);
    std::memcpy(values.data(), staged + bytes, bytes);
  });
}

void Communicator::broadcast(void *data, size_t bytes, int root) {
  constexpr size_t largestPiece = size_t(4) << 20;
  for (size_t done = 0; network && done < bytes; done += largestPiece)
    runOrAbandon([&] {
      size_t length = std::min(bytes - done, largestPiece);
      char *piece = static_cast<char *>(data) + done, *staged = stage(length);
      if (rank == root)
        std::memcpy(staged, piece, length);
      network->startBroadcast(staged, length, root);
      await(*network);
      if (rank != root)
        std::memcpy(piece, staged, length);
    });
}

/// MPI makes progress only while it is polled, so a wait spins. After two seconds another rank is
/// evidently busy, and the wait starts to sleep between polls.
void Communicator::await(AllReducer &allReducer) {
  runOrAbandon([&] {
    for (auto start = std::chrono::steady_clock::now(); !allReducer.poll();) {
      std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
      if (waited.count() > timeout)
        fail(DF_COMMUNICATION_FAILED, "rank ", rank, " has waited ", timeout,
             " s for the others; one has died or is stuck, or needs a longer timeout");
      if (waited > 2s)
        std::this_thread::sleep_for(50us);
      else
        std::this_thread::yield();
    }
  });
  inFlight.clear();
}

void Communicator::runOrAbandon(const std::function<void()> &action) {
  if (closedBy)
    throw Failure(*closedBy);
  if (DfError error; catchAsStatus(&error, true, action) != DF_OK) {
    closedBy.emplace(DF_COMMUNICATION_FAILED, error.message);
    isLost = true;
    if (network)
      network.release()->abandon(std::move(inFlight));
    throw Failure(*closedBy);
  }
}

} // namespace dropforge::runtime
