// What LLVM, libstdc++ and the bindings take from Debian 12's glibc, and glibc 2.28 lacks.

#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/// Zero is always right: it only makes the counts of `std::shared_ptr` atomic.
char __libc_single_threaded = 0; // NOLINT(bugprone-reserved-identifier)

/// LLVM names its temporary files with this, and creates them exclusively.
uint32_t arc4random(void) {
  uint32_t value = 0;
  getrandom(&value, sizeof value, 0);
  return value;
}

pid_t gettid(void) { return (pid_t)syscall(SYS_gettid); }

/// Only LLVM's timers call this, for a column that no report of Dropforge has.
struct mallinfo2 mallinfo2(void) { return (struct mallinfo2){0}; }

/// An older condition variable takes its deadline only from the wall clock.
// NOLINTNEXTLINE(readability-identifier-naming)
int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
                           const struct timespec *deadline) {
  const long second = 1000000000;
  struct timespec now, wall;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &wall);
  // One second is borrowed, so that the nanoseconds are never negative.
  long nanoseconds = second + wall.tv_nsec + deadline->tv_nsec - now.tv_nsec;
  wall.tv_sec += deadline->tv_sec - now.tv_sec - 1 + nanoseconds / second;
  wall.tv_nsec = nanoseconds % second;
  return pthread_cond_timedwait(condition, mutex, &wall);
}
