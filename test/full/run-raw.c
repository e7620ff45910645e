/* run-raw MODULE SIZE... < input > output
 * Runs a module with one float32 input of that shape, and writes its first output's bytes. */

#include "dropforge/runtime.h"

#include <stdio.h>
#include <stdlib.h>

static DfError error;

static void require(DfStatus status) {
  if (status == DF_OK)
    return;
  fprintf(stderr, "%s\n", error.message);
  exit(1);
}

int main(int count, char **arguments) {
  static float values[1 << 20];
  int64_t shape[8];
  for (int axis = 0; axis < count - 2; ++axis)
    shape[axis] = strtol(arguments[axis + 2], NULL, 10);
  DfModule *module = NULL;
  DfSession *session = NULL;
  require(df_module_load(arguments[1], &module, &error));
  require(df_session_create(module, 2, &session, &error));
  df_session_set_seed(session, 7, 0);
  const DfTensorSpec *spec = df_module_input(module, 0);
  DfTensor input = {spec->name, spec->type, (size_t)count - 2, shape, values};
  if (fread(values, 1, sizeof values, stdin) != df_tensor_size(&input))
    return 2;
  require(df_session_run(session, &input, 1, &error));
  const DfTensor *output = df_session_output(session, 0);
  return fwrite(output->data, df_tensor_size(output), 1, stdout) != 1;
}
