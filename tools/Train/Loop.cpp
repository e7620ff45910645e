#include "tools/Train/Loop.h"

#include "tools/Runtime.h"

#include <cmath>
#include <csignal>
#include <iostream>

namespace dropforge {
namespace {

constexpr uint64_t defaultBatchSize = 32;

volatile std::sig_atomic_t isInterrupted = 0;

void catchInterruptions() {
  for (int signal : {SIGINT, SIGTERM})
    std::signal(signal, [](int) { isInterrupted = 1; });
}

std::optional<uint64_t> findFixedBatch(const DfModule *module) {
  for (size_t index = 0; const DfTensorSpec *input = df_module_batch_input(module, index); ++index)
    if (input->shape[0] >= 0)
      return input->shape[0];
  return std::nullopt;
}

void forEachBatch(std::span<const size_t> examples, size_t size, auto visit) {
  for (size_t first = 0; first < examples.size(); first += size)
    visit(examples.subspan(first, std::min(size, examples.size() - first)));
}

} // namespace

Loop::Loop(const DfModule *module, DfTrainer *trainer, Plan given, Dataset &data,
           Dataset *validation, Outputs files)
    : module(module), trainer(trainer), plan(given), data(data), validation(validation),
      outputs(std::move(files)), metrics(outputs.metrics, df_trainer_step_count(trainer)) {
  std::optional<uint64_t> fixed = findFixedBatch(module);
  hasFixedBatch = fixed.has_value();
  if (plan.batchSize == 0)
    plan.batchSize = std::max<uint64_t>(fixed.value_or(defaultBatchSize), 1);
  if (fixed && plan.batchSize != *fixed)
    throw std::runtime_error("the model's batch is fixed at " + std::to_string(*fixed) +
                             ", but --batch-size is " + std::to_string(plan.batchSize) +
                             "; export the model with a symbolic batch");
  for (const Dataset *dataset : {&data, validation})
    if (dataset && countUsable(*dataset) == 0)
      throw std::runtime_error(dataset->getPath() + ": its " + std::to_string(dataset->getSize()) +
                               " examples do not fill the model's fixed batch of " +
                               std::to_string(plan.batchSize));
  if (plan.examplesDone > 0 && plan.examplesInEpoch != countUsable(data))
    throw std::runtime_error("the checkpoint is in the middle of an epoch of " +
                             std::to_string(plan.examplesInEpoch) + " examples, but " +
                             data.getPath() + " gives " + std::to_string(countUsable(data)));
  plan.examplesInEpoch = countUsable(data);
  if (df_module_info(module)->loss == std::string_view("cross-entropy") &&
      data.countLabels(orderExamples(data.getSize(), std::nullopt, 0)) == 0)
    throw std::runtime_error(data.getPath() + ": all of its labels are -100, which is ignored");
  if (df_trainer_step_count(trainer) > 0)
    savedStep = df_trainer_step_count(trainer);
}

size_t Loop::countUsable(const Dataset &dataset) const {
  return dataset.getSize() - (hasFixedBatch ? dataset.getSize() % plan.batchSize : 0);
}

void Loop::announce() {
  size_t numbers = 0, tensors = 0;
  for (size_t index = 0; const DfVariableSpec *variable = df_module_variable(module, index);
       ++index)
    if (variable->is_parameter) {
      numbers += df_tensor_size(&variable->tensor) / df_element_size(variable->tensor.type);
      ++tensors;
    }
  progress.print("training " + std::to_string(numbers) + " parameters in " +
                 std::to_string(tensors) + " tensors on " + std::to_string(data.getSize()) +
                 " examples, in batches of " + std::to_string(plan.batchSize) + ", with seed " +
                 std::to_string(df_trainer_seed(trainer)));
  for (const Dataset *dataset : {&data, validation})
    if (size_t dropped = dataset ? dataset->getSize() - countUsable(*dataset) : 0)
      std::cerr << "dropforge-train: note: the model's batch is fixed at " << plan.batchSize
                << ", so a last short batch of " << dropped << " is dropped from each pass over "
                << dataset->getPath() << '\n';
  if (savedStep)
    progress.print("resuming after step " + std::to_string(*savedStep) + ", with " +
                   std::to_string(plan.finishedEpochs) + " of " + std::to_string(plan.epochs) +
                   " epochs finished");
}

void Loop::run() {
  catchInterruptions();
  announce();
  try {
    while (plan.finishedEpochs < plan.epochs)
      runEpoch();
  } catch (const std::runtime_error &error) {
    if (!savedStep || outputs.checkpoint.empty())
      throw;
    throw std::runtime_error(error.what() + ("\n" + outputs.checkpoint) + " holds step " +
                             std::to_string(*savedStep) + ", and --resume goes on from there");
  }
}

void Loop::runEpoch() {
  uint64_t epoch = plan.finishedEpochs + 1, examplesPerStep = plan.batchSize * plan.batchesPerStep;
  uint64_t totalSteps =
      plan.epochs * ((plan.examplesInEpoch + examplesPerStep - 1) / examplesPerStep);
  std::vector<size_t> order =
      orderExamples(data.getSize(),
                    plan.shuffles ? std::optional(df_trainer_seed(trainer)) : std::nullopt, epoch);
  order.resize(plan.examplesInEpoch);
  progress.beginEpoch("epoch " + std::to_string(epoch) + "/" + std::to_string(plan.epochs),
                      plan.examplesDone, order.size());

  forEachBatch(
      std::span(order).subspan(plan.examplesDone), examplesPerStep,
      [&](std::span<const size_t> examples) {
        stopIfInterrupted();
        uint64_t step = df_trainer_step_count(trainer) + 1;
        double rate = plan.getRate(step - 1, totalSteps);
        call(df_trainer_set_hyperparameter, trainer, "lr", rate);
        std::optional<double> loss = about(data.getPath(), [&] { return takeStep(examples); });
        plan.lossSum +=
            loss.value_or(plan.lossSum / double(std::max<uint64_t>(plan.examplesDone, 1))) *
            double(examples.size());
        plan.examplesDone += examples.size();
        double meanLoss = plan.lossSum / double(plan.examplesDone);
        progress.update(plan.examplesDone, meanLoss);

        bool endsEpoch = plan.examplesDone == order.size();
        if (endsEpoch) {
          ++plan.finishedEpochs;
          plan.examplesDone = 0;
          plan.lossSum = 0;
        }
        if (endsEpoch || (outputs.stepsPerCheckpoint > 0 && step % outputs.stepsPerCheckpoint == 0))
          save();
        MetricsFile::Row row = {df_trainer_step_count(trainer), epoch, rate, loss, 0, {}, {}};
        if (endsEpoch)
          progress.endEpoch(meanLoss, validation ? validate(row) : "");
        row.seconds =
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
        metrics.add(row);
      });
}

std::optional<double> Loop::takeStep(std::span<const size_t> examples) {
  bool hasClasses = df_module_info(module)->loss == std::string_view("cross-entropy");
  auto weigh = [&](std::span<const size_t> part) {
    return double(hasClasses ? data.countLabels(part) : part.size());
  };
  double total = weigh(examples), meanLoss = 0;
  if (total == 0)
    return std::nullopt;
  forEachBatch(examples, plan.batchSize, [&](std::span<const size_t> part) {
    double share = weigh(part) / total, loss = 0;
    if (share == 0)
      return;
    lastBatch = data.readBatch(part);
    call(df_trainer_backward, trainer, lastBatch.data(), lastBatch.size(), share, &loss);
    meanLoss += share * loss;
  });
  call(df_trainer_apply, trainer);
  return meanLoss;
}

std::string Loop::validate(MetricsFile::Row &row) {
  std::string_view kind = df_module_info(module)->loss;
  DfMetrics sum = {};
  std::vector<size_t> order = orderExamples(countUsable(*validation), std::nullopt, 0);
  forEachBatch(order, plan.batchSize, [&](std::span<const size_t> examples) {
    if (isInterrupted)
      return;
    std::span<const DfTensor> batch = validation->readBatch(examples);
    DfMetrics found = {};
    about(validation->getPath(),
          [&] { call(df_trainer_measure, trainer, batch.data(), batch.size(), &found); });
    // A model's own loss does not say how many terms it has.
    double count = kind == "output" ? double(examples.size()) : found.count;
    sum = {sum.loss + (count > 0 ? count * found.loss : 0), sum.count + count,
           sum.correct + found.correct};
  });
  if (isInterrupted)
    return "";
  std::string text =
      ", validation loss " + formatNumber("%.4g", row.validationLoss.emplace(sum.loss / sum.count));
  if (kind == "cross-entropy")
    text += formatNumber(", accuracy %.2f%%",
                         100 * row.validationAccuracy.emplace(sum.correct / sum.count));
  return text;
}

void Loop::save() {
  if (outputs.checkpoint.empty())
    return;
  // Weights can be finite, and still so large that the next loss would not be.
  if (DfMetrics after = {}; !lastBatch.empty()) {
    call(df_trainer_measure, trainer, lastBatch.data(), lastBatch.size(), &after);
    if (!std::isfinite(after.loss))
      throw std::runtime_error("the loss is not finite after step " +
                               std::to_string(df_trainer_step_count(trainer)) +
                               ", so no checkpoint was written; look for too high a learning rate");
  }
  plan.storeIn(trainer);
  call(df_trainer_save, trainer, outputs.checkpoint.c_str());
  savedStep = df_trainer_step_count(trainer);
}

void Loop::stopIfInterrupted() {
  if (!isInterrupted)
    return;
  save();
  throw std::runtime_error("interrupted");
}

} // namespace dropforge
