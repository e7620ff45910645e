// Training from plain C.
//
// RUN: echo '<ir_version: 10, opset_import: ["": 21]>' > %t.onnxtxt
// RUN: echo 'g (float[n] x) => (float[n] y) <float[1] w = {1}> { y = Mul(x, w) }' >> %t.onnxtxt
// RUN: dropforge-compile %t.onnxtxt -o %t.so --mode=training --loss=mse --optimizer=sgd
// RUN: c-trainer-test %t.so %t.safetensors | FileCheck %s

#include "count-allocations.h"
#include "dropforge/runtime.h"

#include <stdio.h>

static float readWeight(const DfTrainer *trainer) {
  float weight = 0;
  df_trainer_read_variable(trainer, "w", &weight, sizeof weight, NULL);
  return weight;
}

int main(int argc, char **argv) {
  DfModule *module = NULL;
  DfTrainer *trainer = NULL;
  DfError error;
  if (argc != 3 || df_module_load(argv[1], &module, NULL) != DF_OK ||
      df_trainer_create(module, 2, &trainer, NULL) != DF_OK)
    return 1;

  // CHECK: mse sgd labels w 1
  printf("%s %s %s %s %d\n", df_module_info(module)->loss, df_module_info(module)->optimizer,
         df_module_batch_input(module, 1)->name, df_module_variable(module, 0)->tensor.name,
         df_module_variable(module, 1) == NULL);

  // CHECK-NEXT: 2 the module's optimizer, sgd, has no hyperparameter 'eps'
  printf("%d ", df_trainer_set_hyperparameter(trainer, "eps", 1, &error));
  printf("%s\n", error.message);
  df_trainer_set_hyperparameter(trainer, "lr", 0.25, NULL);

  // The loss is (w - 3)^2, so a step halves the distance.
  // CHECK-NEXT: loss 4 gradient -4 weight 2
  float x[] = {1, -1}, labels[] = {3, -3}, gradient = 0;
  int64_t length = 2;
  DfTensor batch[] = {{"x", DF_FLOAT32, 1, &length, x}, {"labels", DF_FLOAT32, 1, &length, labels}};
  double loss = 0;
  df_trainer_backward(trainer, batch, 2, 1, &loss, NULL);
  df_trainer_read_gradient(trainer, "w", &gradient, sizeof gradient, NULL);
  df_trainer_apply(trainer, NULL);
  printf("loss %g gradient %g weight %g\n", loss, gradient, readWeight(trainer));
  df_trainer_set_note(trainer, "place", "page 7", NULL);
  df_trainer_save(trainer, argv[2], NULL);

  // CHECK-NEXT: {{[1-9][0-9]*}} allocations before, 0 in two steps, weight 2.75
  int before = allocations;
  df_trainer_step(trainer, batch, 2, NULL, NULL);
  df_trainer_step(trainer, batch, 2, NULL, NULL);
  int during = allocations - before;
  printf("%d allocations before, %d in two steps, weight %g\n", before, during,
         readWeight(trainer));

  // CHECK-NEXT: step 1 page 7 output -2 loss 1
  DfMetrics metrics;
  df_trainer_set_note(trainer, "place", "page 9", NULL);
  df_trainer_load(trainer, argv[2], NULL);
  df_trainer_measure(trainer, batch, 2, &metrics, NULL);
  const float *outputs = df_session_output(df_trainer_session(trainer), 0)->data;
  printf("step %d %s output %g loss %g\n", (int)df_trainer_step_count(trainer),
         df_trainer_note(trainer, "place"), outputs[1], metrics.loss);

  // With the group's learning rate, a step reaches the minimum.
  // CHECK-NEXT: 2 group w* lr 0.5, 0 allocations, weight 3
  const char *patterns[] = {"w*", NULL};
  DfHyperparameter rate = {"lr", 0.125};
  DfParameterGroup group = {patterns, 1, &rate, 1}, faulty = {patterns, 2, NULL, 0};
  df_trainer_set_groups(trainer, &group, 1, NULL);
  printf("%d ", df_trainer_set_groups(trainer, &faulty, 1, NULL));
  before = allocations;
  df_trainer_set_group_hyperparameter(trainer, 0, "lr", 0.5, NULL);
  df_trainer_step(trainer, batch, 2, NULL, NULL);
  during = allocations - before;
  const DfParameterGroup *kept = df_trainer_group(trainer, 0);
  printf("group %s %s %g, %d allocations, weight %g\n", kept->patterns[0],
         kept->hyperparameters->name, kept->hyperparameters->value, during, readWeight(trainer));
  df_trainer_release(trainer);

  // CHECK-NEXT: 2 the module trains, and holds only its initial weights
  // CHECK-NEXT: trained -2
  DfSession *session = NULL;
  printf("%d ", df_session_create(module, 1, &session, &error));
  printf("%s\n", error.message);
  df_session_create_from_checkpoint(module, 1, argv[2], &session, NULL);
  df_module_release(module);
  df_session_run(session, batch, 1, NULL);
  printf("trained %g\n", ((const float *)df_session_output(session, 0)->data)[1]);
  df_session_release(session);
  return 0;
}
