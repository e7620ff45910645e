// A session runs on threads that the program lends it, however many of them turn up.
//
// RUN: echo '<ir_version: 10, opset_import: ["": 21]>' > %t.onnxtxt
// RUN: echo 'g (float[n] x, int64[n] i) => (float[n] y) { y = Gather(x, i) }' >> %t.onnxtxt
// RUN: dropforge-compile %t.onnxtxt -o %t.so
// RUN: borrow-threads-test %t.so | FileCheck %s

#include "dropforge/runtime.h"

#include <pthread.h>
#include <stdio.h>

enum { length = 1 << 20, mostHelpers = 4 };

static float values[length];
static int64_t indices[length];
static int helpers, regions;
static void (*currentWork)(void *);

static void *help(void *data) {
  currentWork(data);
  return NULL;
}

static void parallel(void (*work)(void *), void *data, unsigned threads, unsigned flags) {
  pthread_t handles[mostHelpers];
  currentWork = work;
  regions += threads == 3 && flags == 0;
  for (int helper = 0; helper < helpers; ++helper)
    pthread_create(&handles[helper], NULL, help, data);
  work(data);
  for (int helper = 0; helper < helpers; ++helper)
    pthread_join(handles[helper], NULL);
}

/// Reverses the values, and prints the status and the number of right results.
static void run(DfSession *session) {
  const int64_t shape[] = {length};
  DfTensor inputs[] = {{"x", DF_FLOAT32, 1, shape, values}, {"i", DF_INT64, 1, shape, indices}};
  DfStatus status = df_session_run(session, inputs, 2, NULL);
  int right = 0;
  for (int i = 0; status == DF_OK && i < length; ++i)
    right += ((const float *)df_session_output(session, 0)->data)[i] == values[length - 1 - i];
  printf("status %d, %d right\n", status, right);
}

int main(int argc, char **argv) {
  DfModule *module = NULL;
  DfSession *session = NULL;
  if (argc != 2 || df_module_load(argv[1], &module, NULL) != DF_OK ||
      df_session_create(module, 2, &session, NULL) != DF_OK ||
      df_session_borrow_threads(session, parallel, -1, NULL) != DF_INVALID_ARGUMENT ||
      df_session_borrow_threads(session, parallel, 3, NULL) != DF_OK)
    return 1;
  for (int i = 0; i < length; ++i) {
    values[i] = (float)i;
    indices[i] = length - 1 - i;
  }

  // CHECK-COUNT-3: status 0, 1048576 right
  for (helpers = 0; helpers <= mostHelpers; helpers += 2)
    run(session);

  // A run that fails lets the threads go too.
  // CHECK-NEXT: status 3, 0 right
  // CHECK-NEXT: 3 threads, 4 regions
  helpers = 2;
  indices[5] = length;
  run(session);
  printf("%d threads, %d regions\n", df_session_threads(session), regions);
  df_session_release(session);
  df_module_release(module);
  return 0;
}
