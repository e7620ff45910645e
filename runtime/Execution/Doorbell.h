// Wakes a thread on the core that its waker is about to leave.

#ifndef DROPFORGE_RUNTIME_EXECUTION_DOORBELL_H
#define DROPFORGE_RUNTIME_EXECUTION_DOORBELL_H

#include <array>
#include <chrono>
#include <tuple>

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

namespace dropforge::runtime {

/// When all cores are busy, Linux wakes a futex's waiter on the core where it last ran, and the
/// waker's core may then idle until the next tick. For a pipe's reader it takes the writer's core.
class Doorbell {
public:
  /// In a process with no descriptors to spare, each `wait` lasts its whole time.
  Doorbell() { std::ignore = pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK); }
  Doorbell(const Doorbell &) = delete;
  ~Doorbell() {
    for (int end : ends)
      close(end);
  }

  void ring() const { std::ignore = write(ends[1], "", 1); }

  /// Returns whether it has rung since the last call.
  bool wait(std::chrono::milliseconds longest) const {
    pollfd reader = {ends[0], POLLIN, 0};
    std::array<char, 64> rings;
    return poll(&reader, 1, int(longest.count())) > 0 &&
           read(ends[0], rings.data(), rings.size()) > 0;
  }

private:
  std::array<int, 2> ends = {-1, -1};
};

} // namespace dropforge::runtime

#endif
