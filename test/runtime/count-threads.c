// Prints a session's default number of threads. It reads the cgroups' files from below the current
// folder, where a test has written its own.

#include "dropforge/runtime.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

// The C++ library's streams open their files through this function.
FILE *fopen64(const char *path, const char *mode) {
  int file = open(strstr(path, "cgroup") ? path + 1 : path, O_RDONLY);
  return file < 0 ? NULL : fdopen(file, mode);
}

int main(int argc, char **argv) {
  DfModule *module = NULL;
  DfSession *session = NULL;
  if (argc != 2 || df_module_load(argv[1], &module, NULL) != DF_OK ||
      df_session_create(module, 0, &session, NULL) != DF_OK)
    return 1;
  printf("%d\n", df_session_threads(session));
  df_session_release(session);
  df_module_release(module);
  return 0;
}
