// The runtime from plain C.
//
// RUN: echo '<ir_version: 10, opset_import: ["": 21]>' > %t.onnxtxt
// RUN: echo 'g (float[n] x) => (float[n] y) { y = Add(x, x) }' >> %t.onnxtxt
// RUN: dropforge-compile %t.onnxtxt -o %t.so
// RUN: c-api-test %t.so | FileCheck %s

#include "dropforge/runtime.h"

#include <stdio.h>

static void printTensor(const DfTensor *tensor) {
  printf("%s:", tensor->name);
  for (int64_t i = 0; i < tensor->shape[0]; ++i)
    printf(" %g", ((const float *)tensor->data)[i]);
  printf("\n");
}

int main(int argc, char **argv) {
  DfModule *module = NULL;
  DfSession *session = NULL;
  DfError error;

  // CHECK: 1 /nowhere.so: No such file or directory
  printf("%d ", df_module_load("/nowhere.so", &module, &error));
  printf("%s\n", error.message);
  if (argc != 2 || df_module_load(argv[1], &module, NULL) != DF_OK ||
      df_session_create(module, 2, &session, NULL) != DF_OK)
    return 1;

  // CHECK-NEXT: inference x float32 -1 n 1
  const DfTensorSpec *spec = df_module_input(module, 0);
  printf("%s %s %s %d %s %d\n", df_module_info(module)->mode, spec->name,
         df_element_name(spec->type), (int)spec->shape[0], spec->dim_names[0],
         df_module_input(module, 1) == NULL);
  df_module_release(module);

  // CHECK-NEXT: y: 2 4 6
  float values[] = {1, 2, 3};
  int64_t length = 3;
  DfTensor input = {"x", DF_FLOAT32, 1, &length, values};
  df_session_run(session, &input, 1, NULL);
  printTensor(df_session_output(session, 0));

  // An output may be the next run's input.
  // CHECK-NEXT: y: 4 8 12
  input.data = df_session_output(session, 0)->data;
  df_session_run(session, &input, 1, NULL);
  DfTensor kept = *df_session_output(session, 0);
  printTensor(&kept);
  DfBuffer *buffer = df_session_take_output(session, 0);

  // CHECK-NEXT: 2 input 'x' must be float32, but is int32
  // CHECK-NEXT: no output
  input.type = DF_INT32;
  printf("%d ", df_session_run(session, &input, 1, &error));
  printf("%s\n%s\n", error.message, df_session_output(session, 0) ? "an output" : "no output");

  // A taken output outlives later runs, and the session.
  // CHECK-NEXT: 0 4 12
  input = (DfTensor){"x", DF_FLOAT32, 1, &length, values};
  printf("%d ", df_session_run(session, &input, 1, NULL));
  df_session_release(session);
  printf("%g %g\n", ((const float *)kept.data)[0], ((const float *)kept.data)[2]);
  df_buffer_release(buffer);
  return 0;
}
