// What a trainer does differently as one of several ranks.

#include "lib/Support/LossWeighting.h"
#include "lib/Support/Numbers.h"
#include "runtime/Training/Trainer.h"

#include <algorithm>
#include <cmath>

namespace dropforge::runtime {

using Numbers = Communicator::Numbers;

static double countExamples(std::span<const DfTensor> batch, const Module &module) {
  for (const DfTensorSpec &input : module.getBatchInputs())
    for (const DfTensor &tensor : batch)
      if (tensor.name && tensor.name == std::string_view(input.name) && tensor.rank > 0 &&
          tensor.shape)
        return double(tensor.shape[0]);
  return 1;
}

void Trainer::join(std::shared_ptr<Communicator> ranks) {
  if (ranks->getSize() == 1)
    return;
  if (parseBatchReduction(info.reduction) == BatchReduction::Unknown)
    fail(DF_INVALID_MODULE, explainUnknownReduction("several ranks"),
         fixIt(OptionId::lossReduction));
  communicator = std::move(ranks);
  device.trainerKey = &key;
  ordinal = communicator->enrol();
  communicator->meet("is making a trainer",
                     [&] { exchange.emplace(*communicator, session.executor, state, traffic); });
  uint64_t seed = key.seed;
  communicator->broadcast(&seed, sizeof seed, 0);
  setSeed(seed, 0);
  exchange->connect();
}

std::string Trainer::sign(std::string_view activity) const {
  return std::string(activity) + "\nuses its trainer number " + toText(ordinal);
}

std::string Trainer::describe(const std::string &activity) const {
  std::string claims = sign(activity) + "\nhas the seed " + toText(key.seed) + "\nhas the stream " +
                       toText(stream) + "\nhas made " + toText(stepCount) + " updates\nhas run " +
                       toText(key.step) + " passes";
  for (const Hyperparameters::Entry &entry : hyperparameters.getAll())
    claims.append("\nhas ").append(entry.name).append(" = ").append(toText(entry.value));
  return claims;
}

/// Each rank scales its own loss by its share of the terms, so that the gradients need only be
/// added.
double Trainer::runPassTogether(std::span<const DfTensor> batch, double scale) {
  double ownTerms = 0, ownExamples = 0;
  auto [terms, examples, countedExamples, unused] = communicator->meetAndSum(
      describe("is in a backward pass\nscales its loss by " + toText(scale)), [&] {
        state.allocate(getGradientTarget());
        ownTerms = weigh(batch);
        ownExamples = isEmptyPart(batch) ? 0 : countExamples(batch, module);
        return Numbers{ownTerms, ownExamples, ownTerms > 0 ? ownExamples : 0};
      });
  if (examples == 0)
    fail(DF_INVALID_ARGUMENT, "no rank has any examples");
  // A loss may be finite with no terms at all, if it keeps its divisor from being zero.
  if (terms == 0) {
    ownTerms = ownExamples;
    terms = countedExamples = examples;
  }

  double share = isSum() ? 1 : ownTerms / terms;
  std::ranges::fill(getParticipation(), 0);
  double loss = communicator->meetAndSum("is ending a backward pass", [&] {
    double ownLoss = 0;
    std::function<void()> pass = [&] { ownLoss = runPass(batch, scale * share); };
    exchange->sumGradients(getGradientTarget(), ownTerms > 0 ? pass : nullptr);
    return Numbers{share * ownLoss};
  })[0];
  communicator->sum(getParticipation());
  exchange->blendStatistics(ownTerms > 0 ? ownExamples / countedExamples : 0);
  return loss;
}

DfMetrics Trainer::measureTogether(std::span<const DfTensor> batch) {
  auto [total, count, correct, unused] = communicator->meetAndSum(sign("is measuring"), [&] {
    DfMetrics own = isEmptyPart(batch) ? DfMetrics() : measureOwn(batch);
    return own.count == 0 ? Numbers()
                          : Numbers{own.loss * (isSum() ? 1 : own.count), own.count, own.correct};
  });
  return {count == 0 ? NAN : isSum() ? total : total / count, count, correct};
}

void Trainer::agreeOnValues(std::span<const DfTensor> values) const {
  std::map<std::string, size_t> hashes;
  communicator->meet(sign("is setting " + toText(values.size()) + " variables"), [&] {
    checkValues(values);
    for (const DfTensor &value : values)
      hashes[value.name] = std::hash<std::string_view>()(
          {static_cast<const char *>(value.data), df_tensor_size(&value)});
  });
  std::string claims;
  for (const auto &[name, hash] : hashes)
    claims += "sets " + quote(name) + " to values with the checksum " + toText(hash) + "\n";
  communicator->meet(claims);
}

} // namespace dropforge::runtime
