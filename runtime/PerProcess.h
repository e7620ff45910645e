// State that a forked child must not inherit, such as threads and the locks that they hold.

#ifndef DROPFORGE_RUNTIME_PERPROCESS_H
#define DROPFORGE_RUNTIME_PERPROCESS_H

#include <atomic>
#include <memory>

#include <pthread.h>

namespace dropforge::runtime {

/// A number that differs between a process and each of its forked descendants. Unlike `getpid`, it
/// costs no system call.
inline unsigned getForkDepth() {
  static std::atomic<unsigned> depth = 0;
  [[maybe_unused]] static const int registration =
      pthread_atfork(nullptr, nullptr, [] { ++depth; });
  return depth.load(std::memory_order_relaxed);
}

/// A value that each forked child makes anew. The child abandons its parent's without destroying
/// it, since a thread that the fork has left behind may have been changing it.
template <typename Value>
class PerProcess {
public:
  PerProcess() = default;
  PerProcess(const PerProcess &) = delete;
  ~PerProcess() {
    if (Holder *holder = current; isOwn(holder))
      delete holder;
  }

  /// Returns the value, which the first call in each process makes from the `arguments`.
  Value &get(const auto &...arguments) {
    Holder *holder = current.load(std::memory_order_acquire);
    if (isOwn(holder))
      return holder->value;
    auto fresh = std::make_unique<Holder>(arguments...);
    if (current.compare_exchange_strong(holder, fresh.get()))
      holder = fresh.release();
    return holder->value;
  }

private:
  struct Holder {
    explicit Holder(const auto &...arguments) : value(arguments...) {}
    unsigned forkDepth = getForkDepth();
    Value value;
  };

  static bool isOwn(const Holder *holder) { return holder && holder->forkDepth == getForkDepth(); }

  std::atomic<Holder *> current = nullptr;
};

} // namespace dropforge::runtime

#endif
