// df_session_serve: concurrent callers, the caller's memory for outputs, and cancellation.
//
// RUN: split-file %s %t
// RUN: dropforge-compile %t/rows.onnxtxt -o %t/rows.so
// RUN: dropforge-compile %t/scan.onnxtxt -o %t/scan.so
// RUN: dropforge-compile %t/sum.onnxtxt -o %t/sum.so --state past=present
// RUN: c-serve-test %t/rows.so %t/scan.so %t/sum.so | FileCheck %s

/*
//--- rows.onnxtxt
<ir_version: 10, opset_import: ["": 21]>
g (float[n] x) => (float[] twice, float[] positive) <float zero = {0}> {
  twice = Add(x, x)  keep = Greater(x, zero)  positive = Compress(x, keep) }
//--- scan.onnxtxt
<ir_version: 10, opset_import: ["": 21]>
g (float[n] x, float[2,m] rows) => (float[] negated, float[] sums) {
  negated = Neg(x)
  sums = Scan(rows) <num_scan_inputs = 1, body = b (float[] r) => (float[] s) { s = Add(x, r) }> }
//--- sum.onnxtxt
<ir_version: 10, opset_import: ["": 21]>
g (float[1] x, float[1] past) => (float[] y, float[1] present) {
  present = Add(x, past)  y = Neg(present) }
//--- end
*/

#include "dropforge/runtime.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { length = 1 << 18, callers = 6, runs = 20 };

static float values[length];
static const int64_t wholeShape[] = {length};
static const DfTensorView whole = {{"x", DF_FLOAT32, 1, wholeShape, values}, DF_HOST_MEMORY, NULL};

static DfSession *openSession(const char *path, int threads) {
  DfModule *module = NULL;
  DfSession *session = NULL;
  if (df_module_load(path, &module, NULL) != DF_OK ||
      df_session_create(module, threads, &session, NULL) != DF_OK)
    abort();
  df_module_release(module);
  return session;
}

/// Runs on parts of `values` that differ in start and length, and returns non-null if all is right.
static void *callRepeatedly(void *session) {
  int wrong = 0;
  for (int64_t run = 0; run < runs; ++run) {
    int64_t start = 2 * run, size = length >> (1 + run % 6);
    DfTensorView x = {{"x", DF_FLOAT32, 1, &size, values + start}, DF_HOST_MEMORY, NULL};
    DfRequest request = {.binding = {.inputs = &x, .input_count = 1}};
    DfBuffer *outputs[2];
    if (df_session_serve(session, &request, outputs, NULL) != DF_OK)
      return NULL;
    const DfTensor *twice = df_buffer_tensor(outputs[0]), *positive = df_buffer_tensor(outputs[1]);
    wrong += twice->shape[0] != size || positive->shape[0] != size / 2;
    for (int64_t i = 0; !wrong && i < size; ++i)
      wrong += ((const float *)twice->data)[i] != 2 * values[start + i] ||
               ((const float *)positive->data)[i / 2] != values[start + (i | 1)];
    df_buffer_release(outputs[0]);
    df_buffer_release(outputs[1]);
  }
  return wrong ? NULL : session;
}

/// The threads have small stacks, as a JVM's do.
static void callFromManyThreads(DfSession *session) {
  pthread_t threads[callers];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 1 << 20);
  for (int caller = 0; caller < callers; ++caller)
    pthread_create(&threads[caller], &attributes, callRepeatedly, session);
  pthread_attr_destroy(&attributes);
  int right = 0;
  for (int caller = 0; caller < callers; ++caller) {
    void *result = NULL;
    pthread_join(threads[caller], &result);
    right += result != NULL;
  }
  printf("%d callers are right\n", right);
}

typedef struct Region {
  void (*work)(void *);
  void *data;
} Region;

static void *joinRegion(void *region) {
  ((Region *)region)->work(((Region *)region)->data);
  return NULL;
}

/// A `DfParallel` whose calling thread only waits.
static void lendOtherThreads(void (*work)(void *), void *data, unsigned threads, unsigned flags) {
  (void)flags;
  pthread_t handles[callers];
  Region region = {work, data};
  for (unsigned thread = 0; thread < threads; ++thread)
    pthread_create(&handles[thread], NULL, joinRegion, &region);
  for (unsigned thread = 0; thread < threads; ++thread)
    pthread_join(handles[thread], NULL);
}

static float memory[2][8];

static void *allocate(void *context, size_t index, const DfTensor *output) {
  (void)context;
  printf("asked for %s [", output->name);
  for (size_t axis = 0; axis < output->rank; ++axis)
    printf("%s%d", axis ? ", " : "", (int)output->shape[axis]);
  printf("]\n");
  return df_tensor_size(output) == 0 || df_tensor_size(output) > sizeof *memory ? NULL
                                                                                : memory[index];
}

static void serveInto(DfSession *session, const DfTensorView *inputs, size_t count) {
  DfRequest request = {{.inputs = inputs, .input_count = count}, .allocate_output = allocate};
  DfBuffer *outputs[2];
  DfError error;
  if (df_session_serve(session, &request, outputs, &error) != DF_OK)
    puts(error.message);
  else
    printf("%g and %g %g, in %s memory\n", memory[0][0], memory[1][0], memory[1][1],
           outputs[0] || outputs[1] ? "the session's" : "the caller's");
}

static DfTensorView viewValues(const char *name, size_t rank, const int64_t *shape) {
  DfTensorView view = {{name, DF_FLOAT32, rank, shape, values}, DF_HOST_MEMORY, NULL};
  return view;
}

static void testAllocator(DfSession *rows, DfSession *scan) {
  const int64_t one = 1, four = 4, twoByFour[] = {2, 4};
  // CHECK: asked for twice [4]
  // CHECK-NEXT: asked for positive [2]
  // CHECK-NEXT: -2 and 2 4, in the caller's memory
  DfTensorView inputs[] = {viewValues("x", 1, &four), viewValues("rows", 2, twoByFour)};
  serveInto(rows, inputs, 1);

  // CHECK-NEXT: asked for negated [4]
  // CHECK-NEXT: asked for sums [2, 4]
  // CHECK-NEXT: 1 and -2 4, in the caller's memory
  serveInto(scan, inputs, 2);

  // CHECK-NEXT: asked for twice [1]
  // CHECK-NEXT: asked for positive [0]
  // CHECK-NEXT: -2 and
  inputs[0].tensor.shape = &one;
  serveInto(rows, inputs, 1);

  // The scan's body finds that `x` is broadcast, so the run starts again in another variant.
  // CHECK-NEXT: asked for negated [1]
  // CHECK-NEXT: asked for sums [2, 4]
  // CHECK-NEXT: 1 and -2 1, in the caller's memory
  serveInto(scan, inputs, 2);

  // CHECK-NEXT: asked for twice [262144]
  // CHECK-NEXT: the caller has given no memory for output 'twice' of shape [262144]
  serveInto(rows, &whole, 1);
}

/// Says yes only once, when the count reaches zero.
static int countDown(void *polls) { return --*(int *)polls == 0; }

/// Cancels a run at each of its polls in turn, until one run has too few.
static void testCancellation(DfSession *session) {
  int cancelled = 0, polls = 0;
  DfRequest request = {{.inputs = &whole, .input_count = 1}, NULL, countDown, &polls};
  DfBuffer *outputs[2];
  DfStatus status = DF_CANCELLED;
  while (status == DF_CANCELLED) {
    polls = cancelled + 1;
    status = df_session_serve(session, &request, outputs, NULL);
    cancelled += status == DF_CANCELLED && !outputs[0] && !outputs[1];
  }
  // CHECK-NEXT: cancelled midway: 1, then status 0 with no poll ignored: 1
  printf("cancelled midway: %d, then status %d with no poll ignored: %d\n", cancelled > 2, status,
         polls > 0);
  df_buffer_release(outputs[0]);
  df_buffer_release(outputs[1]);
}

/// Calls the session from inside its own run, which is a second caller at a known moment.
static void *intrude(void *session, size_t index, const DfTensor *output) {
  (void)output;
  const int64_t one = 1;
  DfTensorView x = viewValues("x", 1, &one);
  DfRequest request = {.binding = {.inputs = &x, .input_count = 1}};
  DfError error = {""};
  if (index == 0) {
    DfStatus served = df_session_serve(session, &request, NULL, NULL);
    DfStatus ran = df_session_run(session, &x.tensor, 1, &error);
    printf("serve %d, run %d: %s\n", served, ran, error.message);
  }
  return memory[index];
}

static void serveWithIntruder(DfSession *session) {
  const int64_t one = 1;
  DfTensorView x = viewValues("x", 1, &one);
  DfRequest request = {{.inputs = &x, .input_count = 1}, intrude, NULL, session};
  DfStatus status = df_session_serve(session, &request, NULL, NULL);
  printf("status %d, %g\n", status, memory[0][0]);
}

int main(int argc, char **argv) {
  if (argc != 4)
    return 2;
  for (int i = 0; i < length; ++i)
    values[i] = (float)(i % 2 ? i + 1 : -i - 1);
  DfSession *rows = openSession(argv[1], 4), *scan = openSession(argv[2], 1);
  DfSession *sum = openSession(argv[3], 1);

  testAllocator(rows, scan);
  testCancellation(rows);
  // CHECK-NEXT: 6 callers are right
  callFromManyThreads(rows);

  // CHECK-NEXT: serve 0, run 11: another caller is running the session
  // CHECK-NEXT: status 0, -2
  serveWithIntruder(rows);
  // CHECK-NEXT: serve 11, run 11: the session keeps state, and another caller is running it
  // CHECK-NEXT: status 0, 1
  serveWithIntruder(sum);

  // CHECK-NEXT: 6 callers are right
  df_session_borrow_threads(rows, lendOtherThreads, 4, NULL);
  callFromManyThreads(rows);

  df_session_release(rows);
  df_session_release(scan);
  df_session_release(sum);
  return 0;
}
