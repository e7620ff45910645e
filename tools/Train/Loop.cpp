#include "tools/Train/Loop.h"

#include "lib/Support/LossWeighting.h"
#include "lib/Support/Text.h"
#include "tools/Common/Runtime.h"
#include "tools/Common/Terminal.h"
#include "tools/Train/BestEpoch.h"

#include <array>
#include <cmath>
#include <csignal>
#include <numeric>

namespace dropforge {
namespace {

volatile std::sig_atomic_t isInterrupted = 0;

void catchInterruptions() {
  for (int signal : {SIGINT, SIGTERM})
    std::signal(signal, [](int) { isInterrupted = 1; });
}

/// Runs `action`, and names the file of `data` in any failure that its examples may have caused.
void blamingData(const Dataset &data, auto action) {
  try {
    action();
  } catch (const RuntimeFailure &failure) {
    if (failure.status == DF_COMMUNICATION_FAILED || failure.status == DF_RANKS_DISAGREE)
      throw;
    throw std::runtime_error(data.getName() + ": " + failure.what());
  }
}

/// Empty unless the module scales its loss.
std::string describeLossScale(const DfTrainer *trainer) {
  double scale = 0;
  return df_trainer_hyperparameter(trainer, "loss_scale", &scale, nullptr) == DF_OK
             ? formatNumber(", loss scale %g", scale)
             : "";
}

} // namespace

Loop::Loop(const DfModule *module, DfTrainer *trainer, const Ranks &ranks, Plan given,
           Dataset &data, Dataset *validation, Outputs files)
    : module(module), trainer(trainer),
      reduction(parseBatchReduction(df_module_info(module)->loss_reduction)), ranks(ranks),
      plan(given), groups(trainer), batching(module, ranks, plan.batchSize), data(data),
      validation(validation), outputs(std::move(files)),
      metrics(ranks.isFirst() ? outputs.metrics : "", df_trainer_step_count(trainer)),
      progress(/*isSilent=*/!ranks.isFirst()) {
  ranks.agree(plan.describe());
  if (!outputs.mayOverwrite && !std::isnan(plan.lastLoss))
    metrics.requireOwn(plan.lastLoss);
  if (plan.monitor == Monitor::Accuracy && !isClassifier())
    throw std::runtime_error(
        "--monitor=accuracy needs the loss cross-entropy, but the module's is " +
        text::printable(df_module_info(module)->loss));
  checkReduction();
  checkData();
  plan.examplesInEpoch = batching.countUsable(data);
  if (df_trainer_step_count(trainer) > 0)
    savedStep = df_trainer_step_count(trainer);
}

bool Loop::isClassifier() const {
  return df_module_info(module)->loss == std::string_view("cross-entropy");
}

void Loop::checkReduction() const {
  bool splitsBatch = batching.getFixedSize().value_or(plan.batchSize) < plan.batchSize;
  if ((plan.batchesPerStep > 1 || splitsBatch) && reduction == BatchReduction::Unknown)
    throw std::runtime_error(
        explainUnknownReduction(splitsBatch ? "a --batch-size above the model's fixed batch"
                                            : "--accumulate") +
        spellAsFlag(OptionId::lossReduction));
}

void Loop::checkData() {
  for (const Dataset *dataset : {&data, validation})
    if (dataset && batching.countUsable(*dataset) == 0)
      throw std::runtime_error(dataset->getName() + ": its " + std::to_string(dataset->getSize()) +
                               " examples do not fill the model's fixed batch of " +
                               std::to_string(batching.getFixedSize().value_or(0)));
  size_t usable = batching.countUsable(data);
  if (plan.examplesDone > 0 && plan.examplesInEpoch != usable)
    throw std::runtime_error("the checkpoint is in the middle of an epoch of " +
                             std::to_string(plan.examplesInEpoch) + " examples, but " +
                             data.getName() + " gives " + std::to_string(usable));
  std::vector<size_t> order = orderExamples(usable, std::nullopt, 0);
  std::array<double, 1> hasTerms = {
      double(std::ranges::any_of(batching.findOwnParts(order),
                                 [&](Examples part) { return !isWeightless(countTerms(part)); }))};
  ranks.allReduce(hasTerms);
  if (hasTerms[0] == 0)
    throw std::runtime_error(
        data.getName() +
        (isClassifier()
             ? ": all of its labels are -100, which is ignored, or have a class weight of 0"
             : ": the loss ignores all of its examples"));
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
  if (ranks.getCount() > 1)
    progress.print(
        "on " + std::to_string(ranks.getCount()) + " ranks; the first has " +
        (df_module_info(module)->target == std::string_view("cuda")
             ? "a GPU"
             : "--threads " + std::to_string(df_session_threads(df_trainer_session(trainer)))));
  if (!ranks.isFirst())
    return;
  if (size_t busy = batching.countBusyRanks(); busy < ranks.getCount())
    printWarning("dropforge-train",
                 "only " + std::to_string(busy) +
                     " of the ranks can have work; raise --batch-size to " +
                     std::to_string(ranks.getCount() * batching.getFixedSize().value_or(1)));
  for (const Dataset *dataset : {&data, validation})
    if (size_t dropped = dataset ? dataset->getSize() - batching.countUsable(*dataset) : 0)
      printNote("dropforge-train", "the model's batch is fixed at " +
                                       std::to_string(batching.getFixedSize().value_or(0)) +
                                       ", so a last short batch of " + std::to_string(dropped) +
                                       " is dropped from each pass over " + dataset->getName());
  if (!outputs.checkpoint.empty())
    progress.print("saving to " + text::printable(outputs.checkpoint));
  if (savedStep)
    progress.print("resuming after step " + std::to_string(*savedStep) + ", with " +
                   std::to_string(plan.finishedEpochs) + " of " + std::to_string(plan.epochs) +
                   " epochs finished");
}

void Loop::run() {
  catchInterruptions();
  announce();
  try {
    if (MetricsFile::Row row = {}; awaitsRanking(plan)) {
      validate(row);
      rank(row);
    }
    while (plan.finishedEpochs < plan.epochs && !isOutOfPatience(plan))
      runEpoch();
    if (plan.finishedEpochs < plan.epochs)
      progress.print("stopping early after epoch " + std::to_string(plan.finishedEpochs) +
                     ", with a --patience of " + std::to_string(plan.patience));
    if (plan.monitor != Monitor::None)
      progress.print(describeBest(plan) +
                     (hasBest() ? ", in " + text::printable(outputs.best) : ""));
    reportTraffic();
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

  for (Examples examples : cut(Examples(order).subspan(plan.examplesDone), examplesPerStep)) {
    uint64_t step = df_trainer_step_count(trainer) + 1;
    double learningRate = plan.getLearningRate(step - 1, totalSteps);
    call(df_trainer_set_hyperparameter, trainer, "lr", learningRate);
    groups.scale(plan.getScheduleFactor(step - 1, totalSteps));
    std::optional<double> loss = takeStep(examples);
    // A step with no loss terms counts with the mean so far, which it thus leaves unchanged.
    plan.lossSum += loss.value_or(plan.lossSum / double(std::max<uint64_t>(plan.examplesDone, 1))) *
                    double(examples.size());
    plan.lastLoss = loss.value_or(plan.lastLoss);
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
    MetricsFile::Row row = {df_trainer_step_count(trainer), epoch, learningRate, loss, 0, {}, {}};
    if (endsEpoch)
      progress.endEpoch(meanLoss, describeLossScale(trainer) + (validation ? validate(row) : ""));
    row.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    metrics.add(row);
    if (awaitsRanking(plan))
      rank(row);
  }
}

double Loop::countTerms(Examples part) {
  double terms = 0;
  std::span<const DfTensor> batch = data.readBatch(part);
  blamingData(data,
              [&] { call(df_trainer_count_terms, trainer, batch.data(), batch.size(), &terms); });
  return terms;
}

std::optional<double> Loop::takeStep(Examples examples) {
  std::vector<Examples> parts = batching.findOwnParts(examples);
  // One allreduce gives each micro-batch's number of loss terms over all ranks. A signal may reach
  // only some ranks, so the interruption flag is its last element.
  std::vector<double> terms;
  std::ranges::transform(parts, std::back_inserter(terms),
                         std::bind_front(&Loop::countTerms, this));
  terms.push_back(isInterrupted);
  ranks.allReduce(terms);
  if (terms.back() > 0) {
    save();
    throw std::runtime_error("interrupted");
  }

  double total = std::reduce(terms.begin(), terms.end()), wholeLoss = 0;
  if (isWeightless(total))
    return std::nullopt;
  blamingData(data, [&] {
    for (size_t index = 0; index < parts.size(); ++index) {
      if (terms[index] == 0)
        continue;
      double weight = getPartWeight(reduction, terms[index], total), loss = 0;
      std::span<const DfTensor> batch = data.readBatch(parts[index]);
      call(df_trainer_backward, trainer, batch.data(), batch.size(), weight, &loss);
      wholeLoss += weight * loss;
      lastPart.emplace(parts[index].begin(), parts[index].end());
    }
    call(df_trainer_apply, trainer);
  });
  return wholeLoss;
}

std::string Loop::validate(MetricsFile::Row &row) {
  DfMetrics sum = {};
  uint64_t labels = 0;
  std::vector<size_t> order = orderExamples(batching.countUsable(*validation), std::nullopt, 0);
  for (Examples part : batching.findOwnParts(order)) {
    std::array<double, 1> interruptions = {double(isInterrupted)};
    ranks.allReduce(interruptions);
    if (interruptions[0] > 0)
      return "";
    std::span<const DfTensor> batch = validation->readBatch(part);
    DfMetrics found = {};
    blamingData(*validation,
                [&] { call(df_trainer_measure, trainer, batch.data(), batch.size(), &found); });
    sum = {sum.loss + (found.count > 0 ? found.count * found.loss : 0), sum.count + found.count,
           sum.correct + found.correct};
    labels += df_trainer_measured_labels(trainer);
  }
  std::string text =
      ", validation loss " + formatNumber("%.4g", row.validationLoss.emplace(sum.loss / sum.count));
  if (isClassifier())
    text += formatNumber(", accuracy %.2f%%",
                         100 * row.validationAccuracy.emplace(sum.correct / double(labels)));
  return text;
}

void Loop::rank(const MetricsFile::Row &row) {
  std::optional<double> score =
      plan.monitor == Monitor::Loss ? row.validationLoss : row.validationAccuracy;
  if (!score)
    throw std::runtime_error("interrupted");
  if (!rankEpoch(plan, df_trainer_step_count(trainer), *score) || !plan.keepsBest)
    return;
  plan.storeIn(trainer);
  if (ranks.isFirst())
    call(df_trainer_save, trainer, outputs.best.c_str());
}

void Loop::save() {
  if (outputs.checkpoint.empty())
    return;
  // Weights can be finite and yet so large that the next loss overflows. Such a checkpoint must not
  // replace a good one, so the last micro-batch is evaluated first.
  if (DfMetrics after = {}; lastPart) {
    std::span<const DfTensor> batch = data.readBatch(*lastPart);
    call(df_trainer_measure, trainer, batch.data(), batch.size(), &after);
    if (!std::isfinite(after.loss))
      throw std::runtime_error("the loss is not finite after step " +
                               std::to_string(df_trainer_step_count(trainer)) +
                               ", so no checkpoint was written; the learning rate may be too high");
  }
  plan.storeIn(trainer);
  if (ranks.isFirst())
    call(df_trainer_save, trainer, outputs.checkpoint.c_str());
  savedStep = df_trainer_step_count(trainer);
}

void Loop::reportTraffic() {
  const DfTraffic &traffic = *df_trainer_traffic(trainer);
  if (traffic.passes == 0)
    return;
  auto passes = double(traffic.passes);
  progress.print(
      formatNumber("each backward pass allreduced %.3g MB", double(traffic.bytes) / passes / 1e6) +
      formatNumber(", and began %.0f%% of that before its end",
                   100 * double(traffic.overlapped_bytes) / double(traffic.bytes)) +
      formatNumber("; the first rank then waited %.2f ms", 1e3 * traffic.seconds_waiting / passes));
}

} // namespace dropforge
