// Stands in for MemoryApi.cpp in a build without CUDA, where `df_gpu_check` always fails.

#include "dropforge/runtime.h"

DfStatus df_gpu_allocate(size_t, void **, DfError *error) { return df_gpu_check(error); }

void df_gpu_free(void *) {}

DfStatus df_gpu_copy(void *, DfMemory, const void *, DfMemory, size_t, DfError *error) {
  return df_gpu_check(error);
}

DfStatus df_gpu_wait(DfError *error) { return df_gpu_check(error); }
