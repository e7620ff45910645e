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

Communicator::Communicator(const void *mpiCommunicator, double seconds) : creator(getpid()) {
  setTimeout(seconds);
  connect(mpiCommunicator);

  Place own = {};
  gethostname(own.host.data(), own.host.size() - 1);
  static_assert(sizeof own.cores == sizeof(cpu_set_t));
  sched_getaffinity(0, sizeof own.cores, reinterpret_cast<cpu_set_t *>(own.cores.data()));
  places.assign(network ? network->getSize() : 1, own);
  statements.resize(places.size());
  if (!network)
    return;
  rank = network->getRank();
  await(*network);
  gather(&own, places.data(), sizeof own);
}

void Communicator::connect(const void *mpiCommunicator) {
  std::optional<Launch> launch = findLaunch();
  if (mpiCommunicator || isMpiRunning()) {
    network = openMpi(mpiCommunicator);
  } else if (launch) {
    try {
      network = openMpi(nullptr);
    } catch (const Failure &cause) {
      fail(cause.status, "this is one of several ranks (", printable(launch->evidence), "), but ",
           cause.what());
    }
  }
  if (mpiCommunicator || !launch || !launch->ranks || network->getSize() == *launch->ranks)
    return;
  await(*network);
  fail(DF_COMMUNICATION_FAILED, "the launcher has started ", *launch->ranks, " ranks (",
       printable(launch->evidence), "), but Open MPI sees ", network->getSize(),
       "; use its own mpirun, or srun --mpi=pmix");
}

Communicator::~Communicator() { leaveQuietly(); }

void Communicator::setTimeout(double seconds) {
  if (!(seconds >= 0))
    fail(DF_INVALID_ARGUMENT, "the timeout must be a positive number of seconds, but is ", seconds);
  timeout = seconds == 0 ? DF_DEFAULT_TIMEOUT : seconds;
}

int Communicator::getLocalRank() const {
  return int(std::ranges::count(std::span(places).first(rank), places[rank].host, &Place::host));
}

int Communicator::countOwnCores() const {
  const Place &own = places[rank];
  auto rivals = std::ranges::count_if(places, [&](const Place &other) {
    return other.host == own.host &&
           !std::ranges::equal(own.cores, other.cores, [](auto a, auto b) { return !(a & b); });
  });
  return std::max(countUsableCores() / std::max(int(rivals), 1), 1);
}

std::string Communicator::describe(int other) const {
  return "rank " + std::to_string(other) +
         (places[other].host == places[0].host ? ""
                                               : " on " + printable(places[other].host.data()));
}

Communicator::Numbers Communicator::meetAndSum(std::string_view claims,
                                               const std::function<Numbers()> &action) {
  if (end)
    throw Failure(*end);
  Statement own = {};
  DfError error;
  own.status = guard(&error, true, [&] { own.numbers = action(); });
  return confer(own.status == DF_OK ? claims : error.message, own);
}

void Communicator::refuse(const char *reason, bool isLeaving) {
  try {
    confer(reason, {.status = DF_RUN_FAILED, .isLeaving = isLeaving});
  } catch (const Failure &) {
    if (isLost)
      throw;
  }
}

void Communicator::leave() {
  if (!end || isLost)
    confer("has left", {.isLeaving = 1});
}

void Communicator::leaveQuietly() noexcept {
  timeout = INFINITY;
  if (getpid() == creator)
    guard(nullptr, true, [&] { leave(); });
  else
    std::ignore = network.release(); // NOLINT(bugprone-unused-return-value): it is the parent's.
}

Communicator::Numbers Communicator::confer(std::string_view text, Statement own) {
  own.hash = std::hash<std::string_view>()(text);
  own.length = text.size();
  statements[rank] = own;
  gather(&own, statements.data(), sizeof own);

  std::optional<Failure> discord = findDiscord(text);
  if (auto leaver = std::ranges::find(statements, 1, &Statement::isLeaving);
      leaver != statements.end()) {
    end = discord.value_or(Failure(DF_INVALID_ARGUMENT, "the ranks have left the communicator"));
    network.reset();
  }
  if (discord)
    throw Failure(*discord);
  Numbers sums = {};
  for (const Statement &statement : statements)
    std::ranges::transform(sums, statement.numbers, sums.begin(), std::plus());
  return sums;
}

std::optional<Failure> Communicator::findDiscord(std::string_view text) {
  auto findRank = [&](auto test) {
    return int(std::ranges::find_if(statements, test) - statements.begin());
  };
  int failed = findRank([](const Statement &other) { return other.status != DF_OK; });
  int odd = findRank([&](const Statement &other) { return other.hash != statements[0].hash; });
  if (failed < getSize())
    return Failure(statements[failed].status,
                   (odd < getSize() ? describe(failed) + ": " : "") + hear(failed, text));
  if (odd == getSize())
    return std::nullopt;
  std::string first = hear(0, text) + "\n", second = hear(odd, text) + "\n";
  size_t position = std::ranges::mismatch(first, second).in1 - first.begin();
  return Failure(DF_RANKS_DISAGREE, "the ranks disagree: rank 0 " + quoteLine(first, position) +
                                        ", but " + describe(odd) + " " +
                                        quoteLine(second, position));
}

std::string Communicator::hear(int speaker, std::string_view ownText) {
  std::string text(ownText);
  text.resize(statements[speaker].length);
  broadcast(text.data(), text.size(), speaker);
  return text;
}

char *Communicator::stage(size_t bytes) {
  if (bytes > staging.getSize())
    staging = Block(bytes);
  hold(staging);
  return static_cast<char *>(staging.getData());
}

void Communicator::gather(const void *own, void *all, size_t bytes) {
  communicate([&] {
    if (!network)
      return;
    char *staged = stage(bytes * (getSize() + 1));
    std::memcpy(staged, own, bytes);
    network->startGather(staged, staged + bytes, bytes);
    await(*network);
    std::memcpy(all, staged + bytes, bytes * getSize());
  });
}

void Communicator::sum(std::span<double> values) {
  if (!network || values.empty())
    return;
  communicate([&] {
    size_t bytes = values.size_bytes();
    char *staged = stage(2 * bytes);
    std::memcpy(staged, values.data(), bytes);
    network->startSum(staged, staged + bytes, values.size(), DF_FLOAT64);
    await(*network);
    std::memcpy(values.data(), staged + bytes, bytes);
  });
}

void Communicator::broadcast(void *data, size_t bytes, int root) {
  constexpr size_t largestPiece = size_t(4) << 20;
  for (size_t done = 0; network && done < bytes; done += largestPiece)
    communicate([&] {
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

/// MPI moves only while it is polled, so a wait spins. A long one is for a rank that is busy.
void Communicator::await(Summer &summer) {
  communicate([&] {
    for (auto start = std::chrono::steady_clock::now(); !summer.poll();) {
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
  held.clear();
}

void Communicator::communicate(const std::function<void()> &action) {
  if (end)
    throw Failure(*end);
  if (DfError error; guard(&error, true, action) != DF_OK) {
    end.emplace(DF_COMMUNICATION_FAILED, error.message);
    isLost = true;
    if (network)
      network.release()->abandon(std::move(held));
    throw Failure(*end);
  }
}

} // namespace dropforge::runtime
