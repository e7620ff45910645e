// The functions of runtime.h for trainers.

#include "runtime/CApi.h"

#include "lib/Support/Numbers.h"
#include "runtime/Distributed/CommunicatorApi.h"
#include "runtime/Training/Checkpoint.h"
#include "runtime/Training/ExportOnnx.h"
#include "runtime/Training/SaveAdapter.h"

using namespace dropforge::runtime;

struct DfTrainer {
  DfTrainer(const DfModule &module, const DeviceOptions &options)
      : session(module, options), core(session) {}

  DfSession session;
  Trainer core;
};

static Communicator *getRanks(DfTrainer *trainer) {
  const DataParallel *dataParallel = trainer ? trainer->core.getDataParallel() : nullptr;
  return dataParallel ? &dataParallel->getCommunicator() : nullptr;
}

static void storeIfWanted(double *destination, double value) {
  if (destination)
    *destination = value;
}

DfStatus df_trainer_create(const DfModule *module, int threads, DfTrainer **trainer,
                           DfError *error) {
  return catchAsStatus(error, module && trainer,
                       [&] { *trainer = new DfTrainer(*module, {.threads = threads}); });
}

DfStatus df_trainer_join(const DfModule *module, int threads, DfCommunicator *communicator,
                         DfTrainer **trainer, DfError *error) {
  return catchOnAllRanks(getRanks(communicator), error, module && communicator && trainer, [&] {
    Communicator &ranks = **communicator;
    std::unique_ptr<DfTrainer> made;
    ranks.rendezvous("is making a trainer\n" + (*module)->describeForRanks(), [&] {
      made = std::make_unique<DfTrainer>(
          *module, DeviceOptions{.threads = threads == 0 ? ranks.countOwnCores() : threads,
                                 .gpu = ranks.getLocalRank()});
    });
    made->core.join(*communicator);
    *trainer = made.release();
  });
}

void df_trainer_release(DfTrainer *trainer) { delete trainer; }

void df_trainer_set_seed(DfTrainer *trainer, uint64_t seed, uint32_t stream) {
  trainer->core.setSeed(seed, stream);
}

uint64_t df_trainer_seed(const DfTrainer *trainer) { return trainer->core.key.seed; }

DfStatus df_trainer_set_hyperparameter(DfTrainer *trainer, const char *name, double value,
                                       DfError *error) {
  return catchAsStatus(error, trainer && name,
                       [&] { trainer->core.hyperparameters.set(name, value); });
}

DfStatus df_trainer_hyperparameter(const DfTrainer *trainer, const char *name, double *value,
                                   DfError *error) {
  return catchAsStatus(error, trainer && name && value,
                       [&] { *value = trainer->core.hyperparameters.get(name); });
}

static GroupRequest toRequest(const DfParameterGroup &group) {
  auto require = [](bool isGiven) {
    if (!isGiven)
      fail(DF_INVALID_ARGUMENT, "a parameter group has NULL in place of an array or a string");
  };
  require(group.patterns || group.pattern_count == 0);
  require(group.hyperparameters || group.hyperparameter_count == 0);
  GroupRequest request;
  for (const char *pattern : std::span(group.patterns, group.pattern_count)) {
    require(pattern);
    request.patterns.emplace_back(pattern);
  }
  for (auto [name, value] : std::span(group.hyperparameters, group.hyperparameter_count)) {
    require(name);
    request.hyperparameters.emplace_back(name, value);
  }
  return request;
}

DfStatus df_trainer_set_groups(DfTrainer *trainer, const DfParameterGroup *groups, size_t count,
                               DfError *error) {
  return catchAsStatus(error, trainer && (groups || count == 0), [&] {
    std::vector<GroupRequest> requests;
    for (const DfParameterGroup &group : std::span(groups, count))
      requests.push_back(toRequest(group));
    trainer->core.groups = trainer->core.makeGroups(requests);
  });
}

DfStatus df_trainer_set_group_hyperparameter(DfTrainer *trainer, size_t group, const char *name,
                                             double value, DfError *error) {
  return catchAsStatus(error, trainer && name, [&] {
    trainer->core.groups.set(group, name, value, trainer->core.hyperparameters);
  });
}

const DfParameterGroup *df_trainer_group(const DfTrainer *trainer, size_t index) {
  const ParameterGroups &groups = trainer->core.groups;
  return index < groups.getCount() ? &groups.getView(index) : nullptr;
}

DfStatus df_trainer_step(DfTrainer *trainer, const DfTensor *batch, size_t count, double *loss,
                         DfError *error) {
  return catchOnAllRanks(getRanks(trainer), error, trainer && (batch || count == 0), [&] {
    storeIfWanted(loss, trainer->core.step(trainer->session.firstLane.adopt(batch, count)));
  });
}

DfStatus df_trainer_backward(DfTrainer *trainer, const DfTensor *batch, size_t count, double scale,
                             double *loss, DfError *error) {
  return catchOnAllRanks(getRanks(trainer), error, trainer && (batch || count == 0), [&] {
    storeIfWanted(loss,
                  trainer->core.backward(trainer->session.firstLane.adopt(batch, count), scale));
  });
}

DfStatus df_trainer_apply(DfTrainer *trainer, DfError *error) {
  return catchAsStatus(error, trainer, [&] { trainer->core.apply(); });
}

uint64_t df_trainer_step_count(const DfTrainer *trainer) { return trainer->core.stepCount; }

DfStatus df_trainer_count_terms(DfTrainer *trainer, const DfTensor *batch, size_t count,
                                double *terms, DfError *error) {
  return catchAsStatus(error, trainer && terms && (batch || count == 0), [&] {
    *terms = trainer->core.countTerms(trainer->session.firstLane.adopt(batch, count));
  });
}

const DfTraffic *df_trainer_traffic(const DfTrainer *trainer) { return &trainer->core.traffic; }

DfSession *df_trainer_session(DfTrainer *trainer) { return &trainer->session; }

DfStatus df_trainer_measure(DfTrainer *trainer, const DfTensor *batch, size_t count,
                            DfMetrics *metrics, DfError *error) {
  return catchOnAllRanks(
      getRanks(trainer), error, trainer && metrics && (batch || count == 0),
      [&] { *metrics = trainer->core.measure(trainer->session.firstLane.adopt(batch, count)); });
}

uint64_t df_trainer_measured_labels(const DfTrainer *trainer) {
  return trainer->core.measuredLabels;
}

DfStatus df_trainer_step_bound(DfTrainer *trainer, const DfBinding *batch, double *loss,
                               DfError *error) {
  return catchOnAllRanks(getRanks(trainer), error, trainer && isComplete(batch), [&] {
    storeIfWanted(loss, trainer->core.step(trainer->session.firstLane.adoptInputs(*batch)));
  });
}

DfStatus df_trainer_backward_bound(DfTrainer *trainer, const DfBinding *batch, double scale,
                                   double *loss, DfError *error) {
  return catchOnAllRanks(getRanks(trainer), error, trainer && isComplete(batch), [&] {
    storeIfWanted(loss,
                  trainer->core.backward(trainer->session.firstLane.adoptInputs(*batch), scale));
  });
}

DfStatus df_trainer_count_terms_bound(DfTrainer *trainer, const DfBinding *batch, double *terms,
                                      DfError *error) {
  return catchAsStatus(error, trainer && terms && isComplete(batch), [&] {
    *terms = trainer->core.countTerms(trainer->session.firstLane.adoptInputs(*batch));
  });
}

DfStatus df_trainer_measure_bound(DfTrainer *trainer, const DfBinding *batch, DfMetrics *metrics,
                                  DfError *error) {
  return catchOnAllRanks(getRanks(trainer), error, trainer && metrics && isComplete(batch), [&] {
    *metrics = trainer->core.measure(trainer->session.firstLane.adoptInputs(*batch));
  });
}

DfStatus df_trainer_read_variable(const DfTrainer *trainer, const char *name, void *data,
                                  size_t size, DfError *error) {
  return catchAsStatus(error, trainer && name && (data || size == 0),
                       [&] { trainer->core.read(DF_VALUE, name, data, size); });
}

DfStatus df_trainer_read_gradient(const DfTrainer *trainer, const char *name, void *data,
                                  size_t size, DfError *error) {
  return catchAsStatus(error, trainer && name && (data || size == 0),
                       [&] { trainer->core.read(DF_GRADIENT, name, data, size); });
}

DfStatus df_trainer_write_variables(DfTrainer *trainer, const DfTensor *values, size_t count,
                                    DfError *error) {
  return catchOnAllRanks(getRanks(trainer), error, trainer && (values || count == 0),
                         [&] { trainer->core.write({values, count}); });
}

DfStatus df_trainer_save(const DfTrainer *trainer, const char *path, DfError *error) {
  return catchAsStatus(error, trainer && path, [&] { saveCheckpoint(trainer->core, path); });
}

DfStatus df_trainer_load(DfTrainer *trainer, const char *path, DfError *error) {
  return catchOnAllRanks(getRanks(trainer), error, trainer && path,
                         [&] { loadCheckpoint(trainer->core, path); });
}

DfStatus df_trainer_set_note(DfTrainer *trainer, const char *key, const char *text,
                             DfError *error) {
  return catchAsStatus(error, trainer && key && text, [&] { trainer->core.notes[key] = text; });
}

const char *df_trainer_note(const DfTrainer *trainer, const char *key) {
  auto found = trainer->core.notes.find(std::string_view(key));
  return found == trainer->core.notes.end() ? nullptr : found->second.c_str();
}

DfStatus df_trainer_export_onnx(const DfTrainer *trainer, const char *path, DfError *error) {
  return catchAsStatus(error, trainer && path, [&] { exportOnnx(trainer->core, path); });
}

DfStatus df_trainer_save_adapter(const DfTrainer *trainer, const char *folder, DfError *error) {
  return catchAsStatus(error, trainer && folder, [&] { saveAdapter(trainer->core, folder); });
}

DfStatus df_trainer_can_export_onnx(const DfTrainer *trainer, DfError *error) {
  return catchAsStatus(error, trainer != nullptr, [&] { requireOutline(trainer->core.module); });
}

DfStatus df_trainer_can_save_adapter(const DfTrainer *trainer, DfError *error) {
  return catchAsStatus(error, trainer != nullptr, [&] { requireTorchNames(trainer->core.module); });
}
