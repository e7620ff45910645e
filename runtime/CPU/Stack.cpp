#include "runtime/CPU/Stack.h"

#include "runtime/Failure.h"

#include <cstring>
#include <utility>

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

// The address sanitizer must be told of each change of stack. These are null without it.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void **, const void *, size_t);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void *, const void **, size_t *);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace dropforge::runtime {
namespace {

/// The stack that a kernel may need. The largest schedules take about half of it.
constexpr size_t kernelStackBytes = size_t(4) << 20;

struct StackBounds {
  const void *lowest;
  size_t size;
};

/// Empty if the system does not know them.
StackBounds findThreadsStack() {
  void *lowest = nullptr;
  size_t size = 0;
  if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
  }
  return {lowest, size};
}

struct StackUnmapper {
  void operator()(void *lowest) const { munmap(lowest, kernelStackBytes); }
};
using Stack = std::unique_ptr<void, StackUnmapper>;

Stack mapStack() {
  void *lowest = mmap(nullptr, kernelStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (lowest == MAP_FAILED)
    fail(DF_OUT_OF_RESOURCES, "cannot allocate a stack: ", std::strerror(errno));
  mprotect(lowest, getpagesize(), PROT_NONE); // An overflow then faults.
  return Stack(lowest);
}

/// A call on a spare stack. No exception can unwind from there to the thread's own stack.
struct SwitchedCall {
  const std::function<void()> &work;
  std::exception_ptr failure = nullptr;
};

/// `makecontext` can pass only integers, so the call goes through this variable.
thread_local SwitchedCall *startingCall = nullptr;

void startOnSpareStack() {
  SwitchedCall &call = *std::exchange(startingCall, nullptr);
  StackBounds origin = {};
  if (__sanitizer_finish_switch_fiber)
    __sanitizer_finish_switch_fiber(nullptr, &origin.lowest, &origin.size);
  try {
    call.work();
  } catch (...) {
    call.failure = std::current_exception();
  }
  if (__sanitizer_start_switch_fiber)
    __sanitizer_start_switch_fiber(nullptr, origin.lowest, origin.size);
}

} // namespace

KernelThread::KernelThread(std::function<void()> function)
    : work(std::make_unique<std::function<void()>>(std::move(function))) {
  auto start = [](void *own) -> void * {
    (*static_cast<std::function<void()> *>(own))();
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 2 * kernelStackBytes);
  int error = pthread_create(&handle, &attributes, start, work.get());
  pthread_attr_destroy(&attributes);
  if (error != 0)
    fail(DF_OUT_OF_RESOURCES, "cannot start a thread: ", std::strerror(error));
}

/// A coroutine's stack lies outside its thread's bounds, and has an unknown size, so it gets false.
bool hasStackForKernels() {
  thread_local const StackBounds stack = findThreadsStack();
  size_t room = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) -
                reinterpret_cast<uintptr_t>(stack.lowest);
  return room >= kernelStackBytes && room <= stack.size;
}

/// Changing stacks takes well under a microsecond, where handing the run to another thread and back
/// would take tens.
void runOnSpareStack(const std::function<void()> &work) {
  // The stack is taken while it is in use, since a callback of the run may start another run.
  thread_local Stack spare;
  Stack stack = spare ? std::move(spare) : mapStack();
  ucontext_t origin, target;
  getcontext(&target);
  target.uc_stack = {.ss_sp = stack.get(), .ss_flags = 0, .ss_size = kernelStackBytes};
  target.uc_link = &origin;
  makecontext(&target, startOnSpareStack, 0);

  SwitchedCall call = {work};
  startingCall = &call;
  void *sanitizersState = nullptr;
  if (__sanitizer_start_switch_fiber)
    __sanitizer_start_switch_fiber(&sanitizersState, stack.get(), kernelStackBytes);
  swapcontext(&origin, &target);
  if (__sanitizer_finish_switch_fiber)
    __sanitizer_finish_switch_fiber(sanitizersState, nullptr, nullptr);
  spare = std::move(stack);
  if (call.failure)
    std::rethrow_exception(call.failure);
}

} // namespace dropforge::runtime
