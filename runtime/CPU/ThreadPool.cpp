#include "runtime/CPU/ThreadPool.h"

#include "runtime/CPU/Cores.h"

#include <algorithm>

namespace dropforge::runtime {

ThreadPool::ThreadPool(int threads, DfParallel parallel)
    : threads(threads), budget(std::max(threads, countUsableCores())), parallel(parallel),
      posts(parallel ? 0 : threads - 1) {
  workers.reserve(posts.size());
  try {
    for (Post &post : posts)
      workers.emplace_back([this, &post] { runWorker(post); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  isStopping = true;
  for (Post &post : posts)
    moveWorker(post, nullptr, 0);
  for (const KernelThread &worker : workers)
    worker.join();
}

void ThreadPool::lead(const std::function<void(Team &)> &body) {
  auto end = [this](Team *team) { endTeam(*team); };
  std::unique_ptr<Team, decltype(end)> team(&startTeam(), end);
  if (parallel && team->getSize() > 1)
    leadBorrowedWorkers(*team, body);
  else
    runOnKernelStack([&] { body(*team); });
}

Team &ThreadPool::startTeam() {
  std::scoped_lock lock(mutex);
  if (idleTeams.empty()) {
    busyTeams.reserve(teams.size() + 1);
    idleTeams.reserve(teams.size() + 1);
    idleTeams.push_back(&teams.emplace_back(threads));
  }
  // The team that has ended last still has its workers, so a lone caller never moves any.
  busyTeams.push_back(idleTeams.back());
  idleTeams.pop_back();
  dealWorkers();
  return *busyTeams.back();
}

void ThreadPool::endTeam(Team &team) {
  // Under load, the next run starts within this time, and needs the core that a worker would take.
  constexpr std::chrono::microseconds grace(500);
  std::scoped_lock lock(mutex);
  std::erase(busyTeams, &team);
  idleTeams.push_back(&team);
  if (!busyTeams.empty() && !posts.empty())
    nextDeal = std::min(nextDeal.load(), Clock::now() + grace);
}

void ThreadPool::adoptIdleWorkers() {
  Clock::time_point time = nextDeal.load(std::memory_order_relaxed);
  if (time == Clock::time_point::max() || Clock::now() < time)
    return;
  std::scoped_lock lock(mutex);
  dealWorkers();
}

void ThreadPool::dealWorkers() {
  nextDeal.store(Clock::time_point::max(), std::memory_order_relaxed);
  size_t runs = busyTeams.size();
  size_t helpers = std::min(threads - 1, budget - std::min(budget, runs));
  for (size_t run = 0; run < runs; ++run) {
    size_t seats = 1 + (helpers + runs - 1 - run) / runs, before = busyTeams[run]->getSize();
    busyTeams[run]->setSize(seats);
    if (parallel && seats < before)
      busyTeams[run]->alertHelpers();
  }
  for (size_t worker = 0; worker < posts.size(); ++worker) {
    Team *team = worker < helpers ? busyTeams[worker % runs] : nullptr;
    size_t seat = team ? 1 + worker / runs : 0;
    if (posts[worker].team != team || posts[worker].seat != seat)
      moveWorker(posts[worker], team, seat);
  }
}

void ThreadPool::moveWorker(Post &post, Team *team, size_t seat) {
  post.seat = seat;
  if (Team *old = post.team.exchange(team))
    old->alertHelpers();
  ++post.changes;
  post.changes.notify_one();
}

void ThreadPool::runWorker(Post &post) const {
  for (uint32_t seen = post.changes; !isStopping; seen = post.changes) {
    if (Team *team = post.team)
      team->help([&] { return post.team == team ? post.seat.load() : 0; });
    else
      post.changes.wait(seen);
  }
}

void ThreadPool::leadBorrowedWorkers(Team &team, const std::function<void(Team &)> &body) const {
  std::atomic<size_t> arrivals = 0;
  std::atomic<bool> isDone = false;
  std::exception_ptr failure;
  auto work = [&] {
    size_t seat = arrivals++;
    // A helper goes back to the program once other runs have taken its seat.
    auto getSeat = [&] { return !isDone && seat < team.getSize() ? seat : 0; };
    try {
      runOnKernelStack([&] { seat == 0 ? body(team) : team.help(std::cref(getSeat)); });
    } catch (...) {
      if (seat == 0) // The share of a helper that has no stack is stolen by the others.
        failure = std::current_exception();
    }
    if (seat == 0) {
      isDone = true;
      team.alertHelpers();
    }
  };
  parallel([](void *own) { (*static_cast<decltype(work) *>(own))(); }, &work, team.getSize(), 0);
  if (failure)
    std::rethrow_exception(failure);
}

} // namespace dropforge::runtime
