#include "lib/Cache/Claim.h"

#include <chrono>
#include <condition_variable>
#include <cstdio>

#include <sys/file.h>
#include <sys/mman.h>

namespace dropforge::cache {
namespace {

using namespace std::chrono_literals;

constexpr auto pollInterval = 10ms, heartbeatInterval = 500ms;
/// A waiter takes over a claim whose file has not been touched for this many polls.
constexpr int mostSilentPolls = 5s / pollInterval;
/// A sweep compares the clocks of machines that may share the folder, so it allows much more.
constexpr std::chrono::seconds oldestLiveClaim = 1h;

/// Whether `name` still refers to the open `file`.
bool isNamed(const Descriptor &file, const Descriptor &folder, const std::string &name) {
  struct stat named = {}, own = file.getStatus();
  return fstatat(folder.get(), name.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
         named.st_dev == own.st_dev && named.st_ino == own.st_ino;
}

void remove(const Descriptor &file, const Descriptor &folder, const std::string &name) {
  if (isNamed(file, folder, name))
    unlinkat(folder.get(), name.c_str(), 0);
}

Descriptor openClaim(const Descriptor &folder, const std::string &name) {
  return Descriptor::open(folder.get(), name, O_RDWR | O_NOFOLLOW);
}

bool tryLock(const Descriptor &file) { return flock(file.get(), LOCK_EX | LOCK_NB) == 0; }

/// A lock lasts while anything refers to its open file, and a forked child inherits descriptors.
/// So the lock is left to a mapping, which a child does not inherit.
std::shared_ptr<void> keepLock(Descriptor locked) {
  void *mapping = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, locked.get(), 0);
  if (mapping == MAP_FAILED)
    throwErrno();
  madvise(mapping, 1, MADV_DONTFORK);
  return {mapping, [](void *mapping) { munmap(mapping, 1); }};
}

void keepTouching(const std::stop_token &stop, int file) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  for (std::condition_variable_any sleeper; !stop.stop_requested();) {
    futimens(file, nullptr);
    sleeper.wait_for(lock, stop, heartbeatInterval, [] { return false; });
  }
}

} // namespace

std::unique_ptr<Claim> Claim::tryTake(const Descriptor &folder, const std::string &name) {
  std::unique_ptr<Claim> claim(new Claim(folder, name));
  claim->file = Descriptor::open(folder.get(), name, O_RDWR | O_CREAT | O_EXCL);
  if (!claim->file && errno == EEXIST)
    return nullptr;
  if (!claim->file)
    throwErrno();
  // Until the file is locked, another process may find it abandoned, and remove it.
  Descriptor locked = openClaim(folder, name);
  if (!isNamed(claim->file, folder, name) || (!tryLock(locked) && errno == EWOULDBLOCK) ||
      !isNamed(claim->file, folder, name))
    return nullptr;
  claim->lock = keepLock(std::move(locked));
  claim->heartbeat = std::jthread(keepTouching, claim->file.get());
  return claim;
}

bool Claim::await(const Descriptor &folder, const std::string &name) {
  Descriptor file = openClaim(folder, name);
  if (!file && errno != ENOENT)
    throwErrno();
  bool hasWaited = false;
  timespec lastTouch = {};
  for (int silentPolls = 0; file && isNamed(file, folder, name); ++silentPolls) {
    if (tryLock(file) || silentPolls > mostSilentPolls) {
      if (isNamed(file, folder, name) && unlinkat(folder.get(), name.c_str(), 0) != 0 &&
          errno != ENOENT)
        throwErrno();
      break;
    }
    // Opening the file again makes NFS fetch its times.
    timespec touch = openClaim(folder, name).getStatus().st_mtim;
    if (touch.tv_sec != lastTouch.tv_sec || touch.tv_nsec != lastTouch.tv_nsec)
      silentPolls = 0;
    lastTouch = touch;
    hasWaited = true;
    std::this_thread::sleep_for(pollInterval);
  }
  return hasWaited;
}

void Claim::removeIfAbandoned(const Descriptor &folder, const std::string &name) {
  Descriptor file = openClaim(folder, name);
  if (file &&
      (tryLock(file) || time(nullptr) - file.getStatus().st_mtime > oldestLiveClaim.count()))
    remove(file, folder, name);
}

Claim::~Claim() {
  if (file)
    remove(file, folder, name);
}

void Claim::publish(const std::string &entryName) const {
  if (isNamed(file, folder, name) &&
      renameat(folder.get(), name.c_str(), folder.get(), entryName.c_str()) != 0)
    throwErrno();
}

} // namespace dropforge::cache
