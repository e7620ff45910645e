// A module that calls a routine which the runtime lacks is refused when it is loaded, in the typed
// format and in the old ones. No compiler writes such a module, so this links descriptors in.
//
// RUN: unknown-routine-test | FileCheck %s

#include "dropforge/abi.h"
#include "dropforge/runtime.h"

#include <stdio.h>

static void load(uint32_t minor, const DfLaunchInfo *launch) {
  const DfEntryPoint entry = {.name = "main"}, *entries = &entry;
  const DfNote note = {.magic = DF_MAGIC, .abi_major = 1, .abi_minor = minor};
  const DfDescriptor descriptor = {.magic = DF_MAGIC,
                                   .abi_major = 1,
                                   .abi_minor = minor,
                                   .entry_point_count = 1,
                                   .entry_points = &entries,
                                   .launch_count = 1,
                                   .launches = &launch,
                                   .gpu_architecture = "sm_90",
                                   .ptx = ".version 8.0"};
  const DfLinkedModule linked = {&note, &descriptor};
  DfModule *module = NULL;
  DfError error = {"loaded"};
  DfStatus status = df_module_load_linked(&linked, &module, &error);
  printf("1.%u: status %d: %s\n", minor, status, error.message);
  df_module_release(module);
}

int main(void) {
  // CHECK: 1.2: status 0: loaded
  load(2, &(DfLaunchInfo){.kernel = "cudnn_conv", .routine = DF_CONV});
  // CHECK-NEXT: 1.2: status 1: the module calls an unknown library routine, 'cudnn_magic'
  load(2, &(DfLaunchInfo){.kernel = "cudnn_magic", .routine = DF_ROUTINE_COUNT});

  const DfParameterInfo type = {"type", 1}, *parameters = &type;
  DfLaunchInfo old = {.kernel = "cudnn_conv", .parameter_count = 1, .parameters = &parameters};
  // CHECK-NEXT: 1.1: status 0: loaded
  load(1, &old);
  // CHECK-NEXT: 1.0: status 1: the module calls an unknown library routine, 'cudnn_convolve'
  old.kernel = "cudnn_convolve";
  load(0, &old);
  return 0;
}
