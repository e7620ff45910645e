// A program that has started MPI itself. Each rank prints what it has seen.

#include "dropforge/runtime.h"

#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int worldRank = 0;
  MPI_Comm group = MPI_COMM_NULL;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &worldRank);
  MPI_Comm_split(MPI_COMM_WORLD, worldRank / 2, 0, &group);

  DfCommunicator *ranks = NULL;
  DfModule *module = NULL;
  DfTrainer *trainer = NULL;
  DfError error = {""};
  if (argc != 2 || df_communicator_create((const void *)&group, 0, &ranks, &error) != DF_OK ||
      df_module_load(argv[1], &module, &error) != DF_OK ||
      df_trainer_join(module, 1, ranks, &trainer, &error) != DF_OK ||
      df_trainer_set_hyperparameter(trainer, "lr", 0.25, &error) != DF_OK)
    return MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Comm_free(&group);

  const float x[] = {1, 1, 1}, labels[] = {3, 3, 6};
  size_t first = 0, end = 0;
  df_communicator_share(ranks, 3, &first, &end);
  int64_t shape = (int64_t)(end - first);
  DfTensor part[] = {{"x", DF_FLOAT32, 1, &shape, x + first},
                     {"labels", DF_FLOAT32, 1, &shape, labels + first}};
  double loss = 0;
  float weight = 0;
  DfStatus refused = worldRank == 1 ? df_communicator_refuse(ranks, "no data yet", NULL)
                                    : df_trainer_step(trainer, part, 2, NULL, &error);
  if (worldRank < 2 &&
      df_trainer_step(trainer, worldRank == 1 ? NULL : part, 2, NULL, NULL) != DF_INVALID_ARGUMENT)
    return MPI_Abort(MPI_COMM_WORLD, 1);
  df_trainer_step(trainer, part, 2, &loss, NULL);
  df_trainer_read_variable(trainer, "w", &weight, sizeof weight, NULL);
  printf("%d: rank %d of %d, status %d '%s', loss %g, weight %g\n", worldRank,
         df_communicator_rank(ranks), df_communicator_size(ranks), refused, error.message, loss,
         weight);

  df_trainer_release(trainer);
  df_module_release(module);
  df_communicator_release(ranks);
  return MPI_Finalize();
}
