// What the writer and the reader of checkpoints share: which tensors a file has, under which names.
// docs/training.md specifies the format.

#ifndef DROPFORGE_RUNTIME_TRAINING_CHECKPOINTLAYOUT_H
#define DROPFORGE_RUNTIME_TRAINING_CHECKPOINTLAYOUT_H

#include "lib/Support/Adapters.h"
#include "lib/Support/Checkpoint.h"
#include "runtime/Training/FrozenWeights.h"
#include "runtime/Training/Trainer.h"

namespace dropforge::runtime {

constexpr std::string_view notePrefix = "dropforge.note.";
/// The name of the tensor with cuDNN's dropout states, and of the metadata with their origin.
constexpr const char *dropoutStatesName = "dropforge.cudnn_dropout_states";

/// The name of a piece of training state, which cannot be mistaken for a weight's.
inline std::string withPrefix(std::string_view name) {
  return std::string(optimizerStatePrefix).append(name);
}

/// The tensors of one role, each named by `prefix` and its variable's name. Statistics have only a
/// value, and parameters have a tensor in every section.
struct Section {
  DfRole role;
  std::string prefix;
};

/// All sections that a checkpoint of `trainer` may have.
inline std::vector<Section> listSections(const Trainer &trainer) {
  std::vector<Section> sections = {{DF_VALUE, ""}, {DF_GRADIENT, withPrefix("gradient.")}};
  for (auto [role, name] : trainer.getMoments())
    sections.push_back({role, withPrefix(name) + "."});
  return sections;
}

/// Calls `visit` with the variable's index and the name of each tensor in `section`.
void forEachTensor(const VariableStore &variables, const Section &section, auto visit) {
  for (size_t variable = 0; const DfVariableSpec &spec : variables.getVariables()) {
    if (section.role == DF_VALUE || spec.is_parameter)
      visit(variable, section.prefix + spec.tensor.name);
    ++variable;
  }
}

} // namespace dropforge::runtime

#endif
