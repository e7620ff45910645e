/* Trains a model that is linked into the program, to tell whether two signs differ. */

#include "classifier.h"

#include <stdio.h>
#include <stdlib.h>

static DfError error;

static void require(DfStatus status) {
  if (status == DF_OK)
    return;
  fprintf(stderr, "%s\n", error.message);
  exit(1);
}

int main(void) {
  const float points[4][2] = {{1, 1}, {1, -1}, {-1, 1}, {-1, -1}};
  const int64_t labels[] = {0, 1, 1, 0}, shape[] = {4, 2};
  const DfTensor batch[] = {{CLASSIFIER_INPUT_POINTS, DF_FLOAT32, 2, shape, points},
                            {"labels", DF_INT64, 1, shape, labels}};

  DfModule *module = NULL;
  DfTrainer *trainer = NULL;
  require(classifier_load(&module, &error));
  require(df_trainer_create(module, /*threads=*/1, &trainer, &error));
  require(df_trainer_set_hyperparameter(trainer, "lr", 0.01, &error));
  for (int step = 0; step < 400; ++step) {
    double loss = 0;
    require(df_trainer_step(trainer, batch, 2, &loss, &error));
    if (step % 100 == 0)
      printf("step %d: loss %.4f\n", step, loss);
  }

  DfMetrics metrics;
  require(df_trainer_measure(trainer, batch, 2, &metrics, &error));
  printf("%g of %g right\n", metrics.correct, metrics.count);
  df_trainer_release(trainer);
  df_module_release(module);
  return 0;
}
