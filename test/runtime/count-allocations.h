// Counts the runtime's allocations, in a test that is linked with the matching `--wrap` options.

#ifndef DROPFORGE_TEST_RUNTIME_COUNT_ALLOCATIONS_H
#define DROPFORGE_TEST_RUNTIME_COUNT_ALLOCATIONS_H

#include <stddef.h>

static int allocations = 0;
#define COUNT(function, parameters, arguments)                                                     \
  void *__real_##function parameters;                                                              \
  void *__wrap_##function parameters {                                                             \
    ++allocations;                                                                                 \
    return __real_##function arguments;                                                            \
  }
COUNT(_Znwm, (size_t size), (size))                                      // NOLINT
COUNT(aligned_alloc, (size_t alignment, size_t size), (alignment, size)) // NOLINT

#endif
