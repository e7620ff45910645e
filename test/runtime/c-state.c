// A session's state from plain C.
//
// RUN: echo '<ir_version: 10, opset_import: ["": 21]>' > %t.onnxtxt
// RUN: echo 'g (float[b,n] x, float[b,p] past) => (float[] y, float[] present) {' >> %t.onnxtxt
// RUN: echo '  present = Concat<axis=1>(past, x)  weights = Softmax(present)' >> %t.onnxtxt
// RUN: echo '  y = ReduceMax<keepdims=0>(weights) }' >> %t.onnxtxt
// RUN: dropforge-compile %t.onnxtxt --state past=present -o %t.so
// RUN: c-state-test %t.so | FileCheck %s

#include "count-allocations.h"
#include "dropforge/runtime.h"

#include <stdio.h>

static void printState(const DfSession *session) {
  float values[8];
  const DfTensor *state = df_session_state(session, 0);
  printf("%s [%d, %d]:", state->name, (int)state->shape[0], (int)state->shape[1]);
  if (df_session_get_state(session, "past", values, df_tensor_size(state), NULL) == DF_OK)
    for (size_t i = 0; i < df_tensor_size(state) / sizeof(float); ++i)
      printf(" %g", values[i]);
  printf("\n");
}

int main(int argc, char **argv) {
  DfModule *module = NULL;
  DfSession *session = NULL;
  DfError error;
  if (argc != 2 || df_module_load(argv[1], &module, NULL) != DF_OK ||
      df_session_create(module, 1, &session, NULL) != DF_OK)
    return 1;

  // CHECK: 1 input, 1 output, past from present grows along 1 (p), 1
  const DfStateSpec *spec = df_module_state(module, 0);
  printf("%zu input, %zu output, %s from %s grows along %d (%s), %d\n",
         df_module_info(module)->input_count, df_module_info(module)->output_count,
         spec->tensor.name, spec->output, spec->growing_axis, spec->tensor.dim_names[1],
         df_module_state(module, 1) == NULL);

  // CHECK-NEXT: past [2, 3]: 1 2 1 3 4 2
  // CHECK-NEXT: only one output
  float values[] = {1, 2, 3, 4};
  int64_t shape[] = {2, 2};
  DfTensor input = {"x", DF_FLOAT32, 2, shape, values};
  df_session_run(session, &input, 1, NULL);
  shape[1] = 1;
  df_session_run(session, &input, 1, NULL);
  printState(session);
  printf("%s\n", df_session_output(session, 1) ? "two outputs" : "only one output");

  // CHECK-NEXT: past [2, 1]: 1 3
  // CHECK-NEXT: 2 cannot rewind to a length of -1, since state 'past' has a length of 1
  // CHECK-NEXT: 2 state 'past' has 8 bytes, but the room for it has 16
  // CHECK-NEXT: 2 state 'past' is given twice
  // CHECK-NEXT: 2 a required argument is NULL
  df_session_rewind(session, 1, NULL);
  printState(session);
  printf("%d %s\n", df_session_rewind(session, -1, &error), error.message);
  printf("%d %s\n", df_session_get_state(session, "past", values, sizeof values, &error),
         error.message);
  int64_t row[] = {1, 4};
  DfTensor given[] = {{"past", DF_FLOAT32, 2, row, values}, {"past", DF_FLOAT32, 2, row, values}};
  printf("%d %s\n", df_session_set_state(session, given, 2, &error), error.message);
  printf("%d %s\n", df_session_set_state(session, NULL, 1, &error), error.message);

  // CHECK-NEXT: past [1, 4]: 1 2 3 4
  // CHECK-NEXT: past [1, 0]:{{$}}
  df_session_set_state(session, given, 1, NULL);
  printState(session);
  df_session_reset(session);
  printState(session);

  // The state and the arena grow geometrically, so each moves only a few times while the length
  // doubles.
  // CHECK-NEXT: length 2000, and {{[1-6]}} of the last 1000 runs allocated
  int allocatingRuns = 0;
  for (int run = 0; run < 2000; ++run) {
    allocations = 0;
    df_session_run(session, &input, 1, NULL);
    allocatingRuns += run >= 1000 && allocations > 0;
  }
  printf("length %d, and %d of the last 1000 runs allocated\n",
         (int)df_session_state(session, 0)->shape[1], allocatingRuns);
  df_session_release(session);
  df_module_release(module);
  return 0;
}
