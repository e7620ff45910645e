#include "runtime/Training/Hyperparameters.h"

#include "runtime/Failure.h"

#include <cmath>

namespace dropforge::runtime {

Hyperparameters::Hyperparameters(const TrainingRecipe &recipe, std::string_view optimizerName)
    : optimizerName(optimizerName) {
  using enum Range;
  entries = {{"lr", 1e-3, NonNegative},
             {"weight_decay", recipe.optimizer == Optimizer::AdamW ? 1e-2 : 0, NonNegative},
             {"max_grad_norm", INFINITY, Positive}};
  if (recipe.optimizer == Optimizer::Sgd)
    entries.insert(entries.end(), {{"momentum", 0, NonNegative}, {"nesterov", 0, Flag}});
  else
    entries.insert(
        entries.end(),
        {{"beta1", 0.9, BelowOne}, {"beta2", 0.999, BelowOne}, {"eps", 1e-8, NonNegative}});
  if (recipe.scalesLoss)
    entries.insert(entries.end(),
                   {{"loss_scale", 65536, LossScale}, {"loss_scale_interval", 2000, Positive}});
}

size_t Hyperparameters::find(std::string_view name) const {
  for (size_t index = 0; index < entries.size(); ++index)
    if (entries[index].name == name)
      return index;
  if (isOfLossScaling(name))
    fail(DF_INVALID_ARGUMENT, "the module has no ", name,
         ", since none of its gradients is a float16");
  std::string known;
  for (const Entry &entry : entries)
    (known += known.empty() ? "" : ", ") += entry.name;
  fail(DF_INVALID_ARGUMENT, "the module's optimizer, ", optimizerName, ", has no hyperparameter ",
       quote(name), "; it has ", known);
}

void Hyperparameters::set(std::string_view name, double value) {
  entries[find(check(name, value))].value = value;
}

const char *Hyperparameters::check(std::string_view name, double value) const {
  const Entry &entry = entries[find(name)];
  auto require = [&](Range range, bool holds, const char *rule) {
    if (entry.range == range && !holds)
      fail(DF_INVALID_ARGUMENT, name, " must be ", rule, ", but is ", value);
  };
  require(Range::NonNegative, value >= 0 && std::isfinite(value), "finite and not negative");
  require(Range::BelowOne, value >= 0 && value < 1, "in [0, 1)");
  require(Range::Positive, value > 0, "positive");
  require(Range::Flag, value == 0 || value == 1, "0 or 1");
  require(Range::LossScale, value >= smallestLossScale && value <= largestLossScale,
          "from 2^-24 to 2^64");
  return entry.name;
}

} // namespace dropforge::runtime
