// Writes a trainer's checkpoint.

#include "runtime/Training/Checkpoint.h"

#include "lib/Support/Numbers.h"
#include "runtime/Training/CheckpointLayout.h"

namespace dropforge::runtime {

void saveCheckpoint(const Trainer &trainer, const std::string &path) {
  trainer.variables.requireFinite(path);
  Metadata metadata = {{checkpointVersionKey, checkpointVersion},
                       {withPrefix("optimizer"), trainer.module.getInfo().optimizer},
                       {withPrefix("seed"), toText(trainer.key.seed)},
                       {withPrefix("passes"), toText(trainer.key.step)},
                       {withPrefix("step"), toText(trainer.stepCount)}};
  for (const Hyperparameters::Entry &entry : trainer.hyperparameters.getAll())
    metadata[withPrefix(entry.name)] = toText(entry.value);
  if (trainer.lossScaler.isEnabled)
    metadata[withPrefix("loss_scale_age")] = toText(trainer.lossScaler.updatesSinceChange);
  for (size_t index = 0; index < trainer.groups.getCount(); ++index) {
    const DfParameterGroup &group = trainer.groups.getView(index);
    std::string prefix = withPrefix("group." + toText(index) + ".");
    for (size_t pattern = 0; pattern < group.pattern_count; ++pattern)
      metadata[prefix + "params." + toText(pattern)] = group.patterns[pattern];
    for (auto [name, value] : std::span(group.hyperparameters, group.hyperparameter_count))
      metadata[prefix + name] = toText(value);
  }
  for (const Trainer::ConditionalParameter &parameter : trainer.conditionalParameters) {
    metadata[withPrefix("step.") + parameter.name] = toText(parameter.stepCount);
    if (trainer.hasGradients)
      metadata[withPrefix("has_gradient.") + parameter.name] = toText(int(parameter.hasGradient));
  }
  for (const auto &[key, text] : trainer.notes)
    metadata[std::string(notePrefix) + key] = text;

  std::vector<TensorToStore> tensors;
  std::string buffer;
  for (const Section &section : listSections(trainer))
    if (section.role == DF_GRADIENT ? trainer.hasGradients : trainer.variables.has(section.role))
      forEachTensor(trainer.variables, section, [&](size_t variable, const std::string &name) {
        const DfTensor &spec = trainer.variables.getVariables()[variable].tensor;
        tensors.push_back({name,
                           df_element_name(spec.type),
                           {spec.shape, spec.shape + spec.rank},
                           [&, variable, role = section.role] {
                             return trainer.variables.readInto(role, variable, buffer);
                           }});
      });
  // Without the replaced weights, deploying the checkpoint would go back to the file's own.
  for (const DfFrozenInfo *weight : getFrozenWeights(trainer.module))
    if (weight->is_replaced)
      tensors.push_back(describeFrozenWeight(trainer.module, *weight, buffer));
  for (const DfAdapterInfo *adapter : trainer.module.getAdapters()) {
    metadata[adapterAlphaKey] = toText(adapter->alpha);
    metadata[std::string(adapterKeyPrefix) + adapter->name] = text::printable(adapter->weight);
  }
  std::optional<SavedDropoutStates> states = trainer.device.saveDropoutStates(trainer.key);
  if (states) {
    metadata[dropoutStatesName] = states->origin;
    tensors.push_back({dropoutStatesName, "uint8", {int64_t(states->bytes.size())}, [&] {
                         return std::string_view(states->bytes);
                       }});
  }
  catchFileErrors([&] { writeSafetensors(path, tensors, metadata); });
}

} // namespace dropforge::runtime
