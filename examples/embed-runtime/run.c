/* Loads a module and runs it. An argument names another module of the same model. */

#include <dropforge/runtime.h>

#include <stdio.h>

int main(int count, char **arguments) {
  const float points[3][2] = {{1, 0}, {0, 1}, {-2, -1}};
  const int64_t shape[] = {3, 2};
  const DfTensor input = {"points", DF_FLOAT32, 2, shape, points};

  DfModule *module = NULL;
  DfSession *session = NULL;
  DfError error;
  int failed = df_module_load(count > 1 ? arguments[1] : MODULE, &module, &error) ||
               df_session_create(module, /*threads=*/0, &session, &error) ||
               df_session_run(session, &input, 1, &error);
  if (failed) {
    fprintf(stderr, "%s\n", error.message);
  } else {
    const DfTensor *output = df_session_output(session, 0);
    const float *logits = output->data;
    for (int64_t row = 0; row < output->shape[0]; ++row)
      printf("%s: %g %g\n", output->name, logits[2 * row], logits[2 * row + 1]);
  }
  df_session_release(session);
  df_module_release(module);
  return failed;
}
