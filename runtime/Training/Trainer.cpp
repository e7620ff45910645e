#include "runtime/Training/Trainer.h"

#include "lib/Support/Numbers.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>

namespace dropforge::runtime {

static const Module &requireTraining(const Session &session) {
  const Module &module = session.firstLane.instance.getModule();
  if (!module.getRecipe())
    fail(DF_INVALID_MODULE,
         "the module has no loss, so it cannot be trained; compile it in the training mode with ",
         fixIt(OptionId::loss));
  return module;
}

Trainer::Trainer(Session &session)
    : module(requireTraining(session)), recipe(*module.getRecipe()),
      device(session.firstLane.instance.getDevice()), variables(session.firstLane.instance),
      hyperparameters(recipe, module.getInfo().optimizer),
      groups({}, variables.getVariables(), hyperparameters), session(session),
      info(*module.getDescriptor().training), isSgd(recipe.optimizer == Optimizer::Sgd),
      settings(info.setting_count),
      settingsOnDevice(device.allocate(settings.size() * sizeof(double))),
      backwardPass(session.firstLane.instance, module.getEntryPoint("backward")),
      termCounter(session.firstLane.instance, module.getEntryPoint("weigh")),
      measurement(session.firstLane.instance, module.getEntryPoint("measure")),
      accumulation(session.firstLane.instance, module.getEntryPoint("accumulate")),
      norm(session.firstLane.instance, module.getEntryPoint("norm")),
      update(session.firstLane.instance, module.getEntryPoint("update")) {
  if (isSgd)
    updateWithoutMomentum.emplace(session.firstLane.instance,
                                  module.getEntryPoint("update_without_momentum"));
  for (double &setting :
       std::span(static_cast<double *>(settingsOnDevice.getData()), settings.size()))
    session.firstLane.instance.getState(DF_SETTING).push_back(&setting);
  for (size_t index = 0; index < settings.size(); ++index)
    settingsByName[info.settings[index]] = &settings[index];
  if (const double *owners = findSetting("line_owners"))
    session.firstLane.instance.getState(DF_SETTING)[owners - settings.data()] =
        variables.listLineOwners();
  const DfEntryPoint &pass = module.getEntryPoint("backward");
  passResults.resize(pass.output_count);
  for (const DfTensorInfo *output : std::span(pass.outputs, pass.output_count).subspan(1))
    conditionalParameters.push_back({output->name, std::string("step.") + output->name});
  for (size_t variable = 0; const DfVariableSpec &spec : variables.getVariables()) {
    if (spec.is_parameter && !findSetting("lr")) {
      auto found =
          std::ranges::find(conditionalParameters, spec.tensor.name, &ConditionalParameter::name);
      updatedParameters.push_back(
          {variable, FactorSlots(spec.tensor, std::bind_front(&Trainer::findSetting, this)),
           found == conditionalParameters.end()
               ? std::nullopt
               : std::optional(found - conditionalParameters.begin())});
    }
    ++variable;
  }
  setSeed(session.getSeed(), 0);
}

ParameterGroups Trainer::makeGroups(std::span<const GroupRequest> requests) const {
  if (!requests.empty() && updatedParameters.empty())
    fail(DF_INVALID_MODULE, "the module is from an older compiler, and cannot have parameter "
                            "groups; compile the model again");
  return {requests, variables.getVariables(), hyperparameters};
}

void Trainer::join(std::shared_ptr<Communicator> communicator) {
  if (communicator->getSize() > 1)
    dataParallel.emplace(*this, std::move(communicator)).connect();
}

void Trainer::setSeed(uint64_t seed, uint32_t streamOfRank0) {
  firstStream = streamOfRank0;
  int rank = dataParallel ? dataParallel->getCommunicator().getRank() : 0;
  key = {.seed = seed, .step = 0, .stream = firstStream + rank};
  // Random ops other than dropout also run in evaluation, which must not repeat the training's
  // draws.
  session.setSeed(seed, ~key.stream);
}

std::span<const std::pair<DfRole, std::string_view>> Trainer::getMoments() const {
  using Moment = std::pair<DfRole, std::string_view>;
  static constexpr std::array ofSgd = {Moment(DF_FIRST_MOMENT, "momentum_buffer")};
  static constexpr std::array ofAdam = {Moment(DF_FIRST_MOMENT, "exp_avg"),
                                        Moment(DF_SECOND_MOMENT, "exp_avg_sq")};
  return isSgd ? std::span<const Moment>(ofSgd) : ofAdam;
}

double Trainer::step(Tensors batch) {
  // A GPU computes the norm right behind the pass, so that the step waits only once. That needs the
  // pass's gradients to be the whole sum.
  if (!device.isHost() && !dataParallel && !hasGradients && needsNorm())
    normOfPass = 0;
  std::unique_ptr<Trainer, void (*)(Trainer *)> atExit(
      this, [](Trainer *self) { self->normOfPass.reset(); });
  double loss = computeGradients(batch, 1);
  apply();
  commitPass();
  return loss;
}

double Trainer::backward(Tensors batch, double scale) {
  try {
    double loss = computeGradients(batch, scale);
    commitPass();
    return loss;
  } catch (const Failure &failure) {
    // If all labels of a micro-batch are ignored, its mean loss is 0 / 0. That is no error, since
    // it adds nothing to the whole batch's loss.
    bool isMicroBatch = scale != 1 || hasGradients;
    if (failure.status == DF_NOT_FINITE && isMicroBatch &&
        (dataParallel ? dataParallel->countTerms(batch) : countTerms(batch)) == 0)
      return 0;
    throw;
  }
}

double Trainer::computeGradients(Tensors batch, double scale) {
  if (!hasGradients)
    accumulatedPasses = 0;
  if (!dataParallel)
    variables.receiveGradientsIn(getGradientTarget());
  double loss = 0;
  try {
    auto pass = [&] {
      return dataParallel ? dataParallel->runBackwardPass(batch, scale)
                          : runBackwardPass(batch, scale);
    };
    loss = lossScaler.runUntilFinite(std::ref(pass));
  } catch (const Failure &failure) {
    if (failure.status != DF_NOT_FINITE)
      throw;
    refuseStep(failure.what());
  }
  // No kernel has checked the sum of the ranks' losses, nor any loss in a module of format 1.0.
  if (!std::isfinite(loss))
    refuseStep("the loss is not finite, but " + toText(std::isnan(loss) ? NAN : loss));
  // A smoothed loss over weightless labels is about the inverse of their count, not infinite.
  if (recipe.isClassifier && isWeightless(1 / std::abs(scale * loss)))
    refuseStep("the loss is not finite, since no label's class has a weight");
  if (hasGradients)
    accumulation.run({}, key, {});
  for (size_t index = 0; ConditionalParameter &parameter : conditionalParameters)
    parameter.hasGradient =
        getParticipation()[index++] != 0 || (hasGradients && parameter.hasGradient);
  hasGradients = true;
  ++accumulatedPasses;
  return loss;
}

void Trainer::refuseStep(std::string_view cause) const {
  for (size_t variable = 0; variable < variables.getVariables().size(); ++variable)
    if (variables.hasDiverged(variable))
      fail(DF_NOT_FINITE, cause, ", in step ", stepCount + 1, ", since ",
           quote(variables.getVariables()[variable].tensor.name),
           " is not finite; look for too high a learning rate");
  fail(DF_NOT_FINITE, cause, ", in step ", stepCount + 1,
       ", so nothing was updated; look for too high a learning rate, NaN or infinity in the batch, "
       "a root or a logarithm of 0, or labels that are all ignored or have no weight");
}

double Trainer::runBackwardPass(Tensors batch, double scale) {
  if (!std::isfinite(scale))
    fail(DF_INVALID_ARGUMENT, "the scale must be finite, but is ", scale);
  setSetting("loss_scale", scale * lossScaler.getScale());
  setSetting("inverse_loss_scale", 1 / lossScaler.getScale());
  setGradientLimits();
  uploadSettings();
  backwardPass.run(batch, key, passResults, [&] {
    if (normOfPass)
      norm.run({}, key, {&*normOfPass, 1});
  });
  return passResults.front();
}

/// Sets the largest gradient that the backward pass accepts. A gradient must still be finite once
/// it has been added to those of other passes and ranks, and once Adam has squared it. How many
/// passes will be accumulated is not known, so pass n gets 1 / (2 n²) of the type's range: those
/// shares add up to π² / 12, which is less than 1.
void Trainer::setGradientLimits() {
  auto pass = double(accumulatedPasses + 1);
  double parts = 2 * pass * pass * (dataParallel ? dataParallel->getCommunicator().getSize() : 1);
  // Clipping scales the gradients down before Adam squares them.
  bool isSquared = !isSgd && std::isinf(hyperparameters.get("max_grad_norm"));
  setSetting("gradient_limit.float32", (isSquared ? std::sqrt(FLT_MAX) : FLT_MAX) / parts);
  setSetting("gradient_limit.float64", (isSquared ? std::sqrt(DBL_MAX) : DBL_MAX) / parts);
}

bool Trainer::isEmptyShard(Tensors batch) const {
  auto isEmpty = [&](const DfTensor &tensor) {
    auto isNamed = [&](const DfTensorSpec &input) {
      return tensor.name && std::strcmp(tensor.name, input.name) == 0;
    };
    return std::ranges::any_of(module.getBatchInputs(), isNamed) && tensor.rank > 0 &&
           tensor.shape && df_tensor_size(&tensor) == 0;
  };
  return !module.getBatchInputs().empty() && std::ranges::all_of(batch, isEmpty);
}

double Trainer::countTerms(Tensors batch) {
  if (isEmptyShard(batch))
    return 0;
  const DfEntryPoint &entry = module.getEntryPoint("weigh");
  termCounterInputs.clear();
  for (const Tensor &tensor : batch)
    for (const DfTensorInfo *input : std::span(entry.inputs, entry.input_count))
      if (tensor.name && std::strcmp(tensor.name, input->name) == 0)
        termCounterInputs.push_back(tensor);
  double terms = 0;
  termCounter.run(termCounterInputs, key, {&terms, 1});
  if (!(terms >= 0) || std::isinf(terms))
    fail(DF_NOT_FINITE, "the loss divides by ", terms, ", which cannot be the weight of a batch");
  return terms;
}

void Trainer::commitPass() {
  variables.commitPendingStatistics();
  ++key.step;
}

void Trainer::apply() {
  bool usesMoments = needsMoments();
  auto allocateMoments = [&] {
    for (auto [role, name] : getMoments())
      if (hasGradients && usesMoments)
        variables.allocate(role);
  };
  dataParallel ? dataParallel->agreeOnUpdate(allocateMoments) : allocateMoments();
  if (!hasGradients)
    return;
  hasGradients = false;
  setUpdateSettings(computeClippingScale());
  uploadSettings();
  (usesMoments ? update : *updateWithoutMomentum).run({}, key, {});
  ++stepCount;
  lossScaler.countUpdate();
  for (ConditionalParameter &parameter : conditionalParameters)
    parameter.stepCount += parameter.hasGradient;
}

bool Trainer::needsMoments() const {
  bool isNeeded = !isSgd;
  for (size_t group = 0; group <= groups.getCount(); ++group)
    isNeeded = isNeeded || groups.get(group, "momentum", hyperparameters) != 0;
  return isNeeded;
}

void Trainer::setUpdateSettings(double gradientScale) {
  setSetting("gradient_scale", gradientScale);
  for (const ConditionalParameter &parameter : conditionalParameters)
    setSetting(parameter.stepSetting, parameter.hasGradient ? double(parameter.stepCount + 1) : 0);
  if (updatedParameters.empty()) {
    setSetting("step", double(stepCount + 1));
    for (const Hyperparameters::Entry &entry : hyperparameters.getAll())
      setSetting(entry.name, entry.value);
    return;
  }
  for (size_t group = 0; group <= groups.getCount(); ++group) {
    auto computeAfter = [&](uint64_t steps, bool hasGradient) {
      return computeFactors(recipe.optimizer, groups, group, hyperparameters,
                            {steps + 1, hasGradient, gradientScale});
    };
    FactorSlots::Factors common = computeAfter(stepCount, /*hasGradient=*/true);
    for (const auto &[variable, slots, conditional] : updatedParameters) {
      const ConditionalParameter *own =
          conditional ? &conditionalParameters[*conditional] : nullptr;
      if (groups.getGroupOf(variable) == group)
        slots.store(own ? computeAfter(own->stepCount, own->hasGradient) : common);
    }
  }
}

/// The backward pass of a module of format 1.0 has no checks, so the norm stands in for them.
bool Trainer::needsNorm() const {
  return !std::isinf(hyperparameters.get("max_grad_norm")) || !recipe.checksGradients;
}

/// The factor by which `torch.nn.utils.clip_grad_norm_` would scale the gradients.
double Trainer::computeClippingScale() {
  if (!needsNorm())
    return 1;
  double limit = hyperparameters.get("max_grad_norm"), length = normOfPass.value_or(0);
  if (!normOfPass)
    norm.run({}, key, {&length, 1});
  if (!std::isfinite(length))
    fail(DF_NOT_FINITE, "the gradients' norm is not finite in step ", stepCount + 1,
         ", so they were dropped and nothing was updated");
  return std::min(limit / (length + 1e-6), 1.0);
}

double *Trainer::findSetting(std::string_view setting) const {
  auto found = settingsByName.find(setting);
  return found == settingsByName.end() ? nullptr : found->second;
}

void Trainer::setSetting(std::string_view setting, double value) {
  if (double *slot = findSetting(setting))
    *slot = value;
}

DfMetrics Trainer::measure(Tensors batch) {
  Measurement found = dataParallel ? dataParallel->measure(batch) : measureLocally(batch);
  measuredLabels = uint64_t(found.labels);
  return {found.loss, found.count, found.correct};
}

/// How many of the `int64_t` labels are not ignored. A run has just read them.
static double countLabels(Device &device, Tensor labels) {
  constexpr int64_t ignoredLabel = -100;
  std::vector<int64_t> values(labels.getBytes() / sizeof(int64_t));
  std::vector<char> onHost;
  if (labels.isOnGpu && !values.empty()) {
    auto [begin, end] = labels.getExtent();
    onHost.resize(end - begin);
    device.copyOut(onHost.data(), std::bit_cast<const void *>(begin), onHost.size());
    labels.data = onHost.data() + (reinterpret_cast<uintptr_t>(labels.data) - begin);
  }
  copyOnHost(labels, values.data(), Direction::Gather);
  return double(std::ssize(values) - std::ranges::count(values, ignoredLabel));
}

Measurement Trainer::measureLocally(Tensors batch) {
  const DfEntryPoint &entry = module.getEntryPoint("measure");
  // The labels go to `measure`, after the model's output. All other tensors go to the model.
  std::vector<Tensor> inputs, scored(1);
  for (const Tensor &tensor : batch) {
    bool isLabels = entry.input_count > 1 && tensor.name &&
                    std::strcmp(tensor.name, entry.inputs[1]->name) == 0;
    (isLabels ? scored : inputs).push_back(tensor);
  }
  session.run(session.firstLane, inputs,
              {.areOnGpu = !device.isHost() && std::ranges::any_of(batch, &Tensor::isOnGpu)});
  scored[0] = session.firstLane.main.getOutputs()[info.loss_output];
  scored[0].name = entry.inputs[0]->name;
  std::array<double, 3> results = {};
  measurement.run(scored, key, results);
  auto [loss, count, correct] = results;
  return {{loss, recipe.hasBuiltInLoss ? count : countTerms(batch), correct},
          recipe.isClassifier ? countLabels(device, scored[1]) : 0};
}

void Trainer::read(DfRole role, const char *name, void *data, size_t size) const {
  size_t variable = variables.find(name);
  const DfVariableSpec &spec = variables.getVariables()[variable];
  if (size != df_tensor_size(&spec.tensor))
    fail(DF_INVALID_ARGUMENT, quote(name), " has ", df_tensor_size(&spec.tensor),
         " bytes, but the buffer has ", size);
  if (role == DF_GRADIENT && !spec.is_parameter)
    fail(DF_INVALID_ARGUMENT, quote(name), " is a running statistic, and has no gradient");
  if (role == DF_GRADIENT && !hasGradients)
    std::fill_n(static_cast<char *>(data), size, 0);
  else
    variables.read(role, variable, data);
}

void Trainer::checkValues(std::span<const DfTensor> values) const {
  for (const DfTensor &value : values) {
    size_t variable = variables.find(value.name);
    const char *type = df_element_name(value.type);
    if (!type || (value.rank > 0 && !value.shape) || (!value.data && df_tensor_size(&value) > 0))
      fail(DF_INVALID_ARGUMENT, "the value for ", quote(value.name),
           " lacks a known type, a shape or data");
    variables.requireFit(variable, type, {value.shape, value.rank}, DF_INVALID_ARGUMENT,
                         "the value");
  }
}

void Trainer::write(std::span<const DfTensor> values) {
  dataParallel ? dataParallel->agreeOnValues(values) : checkValues(values);
  for (const DfTensor &value : values)
    variables.write(DF_VALUE, variables.find(value.name), value.data);
}

} // namespace dropforge::runtime
