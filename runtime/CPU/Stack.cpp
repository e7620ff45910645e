#include "runtime/CPU/Stack.h"

#include "runtime/Failure.h"

#include <cstring>

namespace dropforge::runtime {
namespace {

/// The stack that a kernel may need. The largest schedules take about half of it.
constexpr size_t kernelStackBytes = size_t(4) << 20;

struct StackBounds {
  StackBounds() {
    pthread_attr_t attributes;
    if (pthread_getattr_np(pthread_self(), &attributes) != 0)
      return;
    pthread_attr_getstack(&attributes, &lowest, &size);
    pthread_attr_destroy(&attributes);
  }

  void *lowest = nullptr;
  size_t size = 0;
};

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
  thread_local const StackBounds stack;
  size_t room = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) -
                reinterpret_cast<uintptr_t>(stack.lowest);
  return room >= kernelStackBytes && room <= stack.size;
}

} // namespace dropforge::runtime
