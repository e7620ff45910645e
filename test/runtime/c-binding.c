// Strided inputs and the caller's own outputs, from plain C.
//
// RUN: echo '<ir_version: 10, opset_import: ["": 21]>' > %t.onnxtxt
// RUN: echo 'g (float[n,3] x) => (float[n,3] y, float[n,3] z) {' >> %t.onnxtxt
// RUN: echo '  y = Neg(x)  s = ReduceSum(x)  z = Add(x, s) }' >> %t.onnxtxt
// RUN: dropforge-compile %t.onnxtxt -o %t.so
// RUN: c-binding-test %t.so | FileCheck %s

#include "dropforge/runtime.h"

#include <stdio.h>

static void print(const char *name, const float *values) {
  printf("%s:", name);
  for (int i = 0; i < 6; ++i)
    printf(" %g", values[i]);
  printf("\n");
}

static void run(DfSession *session, const DfBinding *binding) {
  DfError error;
  DfStatus status = df_session_run_bound(session, binding, &error);
  if (status != DF_OK)
    printf("%d %s\n", status, error.message);
}

int main(int argc, char **argv) {
  DfModule *module = NULL;
  DfSession *session = NULL;
  if (argc != 2 || df_module_load(argv[1], &module, NULL) != DF_OK ||
      df_session_create(module, 1, &session, NULL) != DF_OK)
    return 1;

  // CHECK: y: -1 -3 -5 -2 -4 -6
  // CHECK-NEXT: z: 22 24 26 23 25 27
  // CHECK-NEXT: y is in the caller's buffer
  float x[] = {1, 2, 3, 4, 5, 6}, y[7] = {0}, z[6];
  int64_t shape[] = {2, 3}, byColumns[] = {1, 2}, huge[] = {INT64_MAX, 1};
  DfTensorView input = {{"x", DF_FLOAT32, 2, shape, x}, DF_HOST_MEMORY, byColumns};
  DfTensorView outputs[] = {{{"y", DF_FLOAT32, 2, shape, y + 1}, DF_HOST_MEMORY, NULL},
                            {{"z", DF_FLOAT32, 2, shape, y}, DF_HOST_MEMORY, NULL}};
  DfBinding binding = {&input, 1, outputs, 1, DF_HOST_MEMORY, NULL};
  run(session, &binding);
  DfBuffer *buffer = df_session_take_output(session, 1);
  df_buffer_read(buffer, z, sizeof z, NULL);
  df_buffer_release(buffer);
  print("y", y + 1);
  print("z", z);
  if (df_session_output(session, 0)->data == y + 1 && !df_session_take_output(session, 0))
    printf("y is in the caller's buffer\n");

  // An output takes the input's place, with other strides.
  // CHECK-NEXT: x: -1 -4 -2 -5 -3 -6
  // CHECK-NEXT: z: 22 23 24 25 26 27
  input.strides = NULL;
  outputs[0].tensor.data = x;
  outputs[0].strides = byColumns;
  binding.output_count = 2;
  run(session, &binding);
  print("x", x);
  print("z", y);

  // CHECK-NEXT: 2 the buffers of outputs 'y' and 'z' overlap
  // CHECK-NEXT: 2 output 'y' is given twice
  // CHECK-NEXT: 2 a required argument is NULL
  // CHECK-NEXT: 2 the strides [9223372036854775807, 1] of 'x' reach beyond all memory
  // CHECK-NEXT: 2 input 'x' is on a GPU, but the module is for a CPU
  outputs[0].tensor.data = y + 1;
  run(session, &binding);
  outputs[1].tensor.name = "y";
  run(session, &binding);
  binding.outputs = NULL;
  run(session, &binding);
  binding.output_count = 0;
  input.strides = huge;
  run(session, &binding);
  input.strides = NULL;
  input.memory = DF_GPU_MEMORY;
  run(session, &binding);

  df_session_release(session);
  df_module_release(module);
  return 0;
}
