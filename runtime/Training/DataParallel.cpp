#include "runtime/Training/DataParallel.h"

#include "lib/Support/LossWeighting.h"
#include "lib/Support/Numbers.h"
#include "runtime/Training/Trainer.h"

#include <algorithm>
#include <cmath>

namespace dropforge::runtime {

using Numbers = Communicator::Numbers;

/// The size of the first axis of the first input that has one.
static double countExamples(Tensors shard, const Module &module) {
  for (const DfTensorSpec &input : module.getBatchInputs())
    for (const DfTensor &tensor : shard)
      if (tensor.name && tensor.name == std::string_view(input.name) && tensor.rank > 0 &&
          tensor.shape)
        return double(tensor.shape[0]);
  return 1;
}

DataParallel::DataParallel(Trainer &trainer, std::shared_ptr<Communicator> communicator)
    : trainer(trainer), communicator(std::move(communicator)) {
  if (trainer.recipe.reduction == BatchReduction::Unknown)
    fail(DF_INVALID_MODULE, explainUnknownReduction("several ranks"),
         fixIt(OptionId::lossReduction));
}

void DataParallel::connect() {
  trainerNumber = communicator->registerTrainer();
  communicator->rendezvous("is making a trainer", [&] {
    allReduce.emplace(*communicator, trainer.device, trainer.variables, trainer.traffic);
  });
  uint64_t seed = trainer.key.seed;
  communicator->broadcast(&seed, sizeof seed, 0);
  trainer.setSeed(seed, 0);
  allReduce->connect();
}

std::string DataParallel::makeClaims(std::string_view activity) const {
  return std::string(activity) + "\nuses its trainer number " + toText(trainerNumber);
}

std::string DataParallel::makeStepClaims(std::string_view activity) const {
  std::string claims = makeClaims(activity) + "\nhas the seed " + toText(trainer.key.seed) +
                       "\nhas the stream " + toText(trainer.firstStream) + "\nhas made " +
                       toText(trainer.stepCount) + " updates\nhas run " + toText(trainer.key.step) +
                       " passes";
  for (const Hyperparameters::Entry &entry : trainer.hyperparameters.getAll())
    claims.append("\nhas ").append(entry.name).append(" = ").append(toText(entry.value));
  trainer.groups.appendClaims(claims);
  return claims;
}

bool DataParallel::isLossASum() const { return trainer.recipe.reduction == BatchReduction::Sum; }

double DataParallel::runBackwardPass(Tensors shard, double scale) {
  DfRole target = trainer.getGradientTarget();
  // A rank with no terms skips the pass, so its examples do not count towards the statistics.
  double ownTerms = 0, ownExamples = 0;
  auto [terms, examples, countedExamples, unused] = communicator->rendezvousAndReduce(
      makeStepClaims("is in a backward pass\nscales its loss by " + toText(scale)), [&] {
        trainer.variables.allocate(target);
        ownTerms = trainer.countTerms(shard);
        ownExamples = trainer.isEmptyShard(shard) ? 0 : countExamples(shard, trainer.module);
        return Numbers{ownTerms, ownExamples, ownTerms > 0 ? ownExamples : 0};
      });
  if (examples == 0)
    fail(DF_INVALID_ARGUMENT, "no rank has any examples");
  // A loss may be finite with no terms at all, if it keeps its divisor from being zero. The shards
  // are then weighted by their examples.
  if (terms == 0) {
    ownTerms = ownExamples;
    terms = countedExamples = examples;
  }

  double share = getPartWeight(trainer.recipe.reduction, ownTerms, terms);
  std::ranges::fill(trainer.getParticipation(), 0);
  double loss = communicator->rendezvousAndReduce("is ending a backward pass", [&] {
    double ownLoss = 0;
    std::function<void()> pass = [&] { ownLoss = trainer.runBackwardPass(shard, scale * share); };
    allReduce->runWithAllReduce(ownTerms > 0 ? pass : nullptr, target, trainer.key);
    return Numbers{share * ownLoss};
  })[0];
  // A conditional parameter has a gradient if it took part on any rank.
  communicator->allReduce(trainer.getParticipation());
  allReduce->averageStatistics(ownTerms > 0 ? ownExamples / countedExamples : 0);
  return loss;
}

double DataParallel::countTerms(Tensors shard) {
  return communicator->rendezvousAndReduce(makeClaims("is counting its terms"),
                                           [&] { return Numbers{trainer.countTerms(shard)}; })[0];
}

Measurement DataParallel::measure(Tensors shard) {
  auto [total, count, correct,
        labels] = communicator->rendezvousAndReduce(makeClaims("is measuring"), [&] {
    Measurement own = trainer.isEmptyShard(shard) ? Measurement() : trainer.measureLocally(shard);
    // The mean of no terms is NaN, which must not reach the total.
    double sum = own.count == 0 ? 0 : own.loss * (isLossASum() ? 1 : own.count);
    return Numbers{sum, own.count, own.correct, own.labels};
  });
  return {{count == 0 ? NAN : isLossASum() ? total : total / count, count, correct}, labels};
}

void DataParallel::agreeOnUpdate(const std::function<void()> &prepare) {
  communicator->rendezvous(makeStepClaims("is updating"), prepare);
}

void DataParallel::agreeOnValues(std::span<const DfTensor> values) const {
  // The values can be hashed only once they are known to be valid, hence the two rendezvous.
  std::map<std::string, size_t> hashes;
  communicator->rendezvous(makeClaims("is setting " + toText(values.size()) + " variables"), [&] {
    trainer.checkValues(values);
    for (const DfTensor &value : values)
      hashes[value.name] = std::hash<std::string_view>()(
          {static_cast<const char *>(value.data), df_tensor_size(&value)});
  });
  std::string claims;
  for (const auto &[name, hash] : hashes)
    claims += "sets " + quote(name) + " to values with the checksum " + toText(hash) + "\n";
  communicator->rendezvous(claims);
}

} // namespace dropforge::runtime
