// A program that uses MPI itself beside the runtime. Its first argument chooses a scenario.

#include "dropforge/runtime.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// GCC copies the constants that this names into the executable.
static void addUp(DfCommunicator *ranks) {
  enum { Count = 100000 };
  static double values[Count];
  double own = 1;
  MPI_Allreduce(&own, &values[Count - 1], 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  DfStatus status = df_communicator_sum(ranks, values, Count, NULL);
  printf("status %d, sum %g\n", status, values[Count - 1]);
}

// Rank 0 gives up on a rendezvous and takes back the memory, and only then does rank 1 attend.
static void outliveTimeout(DfCommunicator *ranks) {
  enum { Blocks = 512, Sizes = 32, Step = 16 };
  int token = 0;
  if (df_communicator_rank(ranks) == 1) {
    MPI_Recv(&token, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    df_communicator_agree(ranks, "is late", NULL);
    MPI_Send(&token, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Recv(&token, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  df_communicator_set_timeout(ranks, 0.2, NULL);
  DfStatus status = df_communicator_agree(ranks, "is late", NULL);
  df_communicator_release(ranks);
  static char *blocks[Blocks];
  for (size_t block = 0; block < Blocks; ++block)
    memset(blocks[block] = malloc((block % Sizes + 1) * Step), 'x', (block % Sizes + 1) * Step);
  MPI_Send(&token, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
  MPI_Recv(&token, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  int changed = 0;
  for (size_t block = 0; block < Blocks; ++block)
    for (size_t byte = 0; byte < (block % Sizes + 1) * Step; ++byte)
      changed += blocks[block][byte] != 'x';
  FILE *report = fopen("report", "w");
  fprintf(report, "status %d, %d bytes changed", status, changed);
  fclose(report);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void train(DfCommunicator *ranks, const char *path) {
  static const float x[4 * 5];
  static const int64_t shape[] = {1, 4, 5}, labels[4];
  DfTensor part[] = {{"x", DF_FLOAT32, 3, shape, x}, {"labels", DF_INT64, 2, shape, labels}};
  DfModule *module = NULL;
  DfTrainer *trainer = NULL;
  if (df_module_load(path, &module, NULL) != DF_OK ||
      df_trainer_join(module, 1, ranks, &trainer, NULL) != DF_OK ||
      df_trainer_step(trainer, part, 2, NULL, NULL) != DF_OK)
    MPI_Abort(MPI_COMM_WORLD, 1);
  printf("overlaps: %d\n", df_trainer_traffic(trainer)->overlapped_bytes > 0);
  df_trainer_release(trainer);
  df_module_release(module);
}

int main(int argc, char **argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  DfCommunicator *ranks = NULL;
  if (df_communicator_create(NULL, 0, &ranks, NULL) != DF_OK)
    return MPI_Abort(MPI_COMM_WORLD, 1);
  if (strcmp(argv[1], "sum") == 0)
    addUp(ranks);
  else if (strcmp(argv[1], "timeout") == 0)
    outliveTimeout(ranks);
  else
    train(ranks, argv[2]);
  df_communicator_release(ranks);
  return MPI_Finalize();
}
