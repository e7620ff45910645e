// Reads a checkpoint into a trainer, or its weights into a session.

#include "runtime/Training/Checkpoint.h"

#include "lib/Support/Numbers.h"
#include "runtime/Training/CheckpointLayout.h"

#include <algorithm>

namespace dropforge::runtime {
namespace {

[[noreturn]] void refuse(const SafetensorsFile &file, const auto &...parts) {
  fail(DF_FILE_FAILED, printable(file.getPath()), ": ", parts...);
}

/// Matches a file's tensors to a module's variables, one section at a time. Claiming a section
/// checks that all of its tensors exist and fit, and changes nothing until `loadClaimed`.
class TensorMatcher {
public:
  /// Claims the variables' values, and the frozen weights that a checkpoint holds.
  TensorMatcher(const Module &module, VariableStore &variables, const SafetensorsFile &file)
      : variables(variables), file(file), unclaimed(file.getTensors()) {
    claim({DF_VALUE, ""});
    std::string buffer;
    for (const DfFrozenInfo *weight : getFrozenWeights(module)) {
      if (!weight->is_replaced)
        continue;
      auto stored = unclaimed.extract(weight->tensor->name);
      if (!stored || stored.mapped().bytes != readFrozenWeight(module, *weight, buffer))
        refuse(file, "the frozen weight ", quote(weight->tensor->name),
               " is not the one that the checkpoint was trained with");
    }
    for (const auto &[name, tensor] : unclaimed)
      if (!name.starts_with(optimizerStatePrefix))
        refuse(file, "the checkpoint has the tensor ", quote(name),
               ", which this module does not train; compile it again, and name that ",
               isAdapterName(name) ? "layer" : "tensor", " too in ",
               fixIt(isAdapterName(name) ? OptionId::lora : OptionId::train));
    auto alpha = file.getMetadata().find(adapterAlphaKey);
    for (const DfAdapterInfo *adapter : module.getAdapters())
      if (alpha != file.getMetadata().end() && fromText<double>(alpha->second) != adapter->alpha)
        refuse(file, "the checkpoint's adapters have the alpha ", printable(alpha->second),
               ", but the module's have ", toText(adapter->alpha), "; compile it again with ",
               fixIt(OptionId::loraAlpha));
  }

  /// Whether the file has any tensor of `section`.
  bool hasSection(const Section &section) const {
    return std::ranges::any_of(
        unclaimed, [&](const auto &tensor) { return tensor.first.starts_with(section.prefix); });
  }

  void claim(const Section &section) {
    forEachTensor(
        variables, claimed.emplace_back(section), [&](size_t variable, const std::string &name) {
          auto stored = unclaimed.extract(name);
          if (!stored)
            refuse(file, "the checkpoint has no tensor ", quote(name),
                   "; it may be of another model, or of another choice of parameters");
          variables.requireFit(variable, stored.mapped().elementType, stored.mapped().shape,
                               DF_FILE_FAILED,
                               printable(file.getPath()) + ": the checkpoint's " + quote(name));
        });
  }

  bool hasClaimed(DfRole role) const {
    return std::ranges::count(claimed, role, &Section::role) > 0;
  }

  void requireAllClaimed() const {
    for (const auto &[name, tensor] : unclaimed)
      if (name != dropoutStatesName)
        refuse(file, "the checkpoint has the tensor ", quote(name),
               ", which belongs to no parameter");
  }

  /// Allocates first, so that running out of memory leaves the values as they were.
  void loadClaimed() {
    for (const Section &section : claimed)
      variables.allocate(section.role);
    for (const Section &section : claimed)
      forEachTensor(variables, section, [&](size_t variable, const std::string &name) {
        variables.write(section.role, variable, file.getTensors().at(name).bytes.data());
      });
  }

private:
  VariableStore &variables;
  const SafetensorsFile &file;
  std::map<std::string, StoredTensor> unclaimed;
  std::vector<Section> claimed;
};

/// Reads and checks all of a checkpoint, and only then changes the trainer.
class CheckpointLoader {
public:
  CheckpointLoader(Trainer &trainer, const SafetensorsFile &file) : trainer(trainer), file(file) {}

  void load() {
    if (!isCheckpoint(file))
      refuse(file, "this file has weights, but is not a checkpoint; start from it with ",
             fixIt(OptionId::weights));
    TensorMatcher matcher = checkTensors();
    Hyperparameters hyperparameters = trainer.hyperparameters;
    // A checkpoint from another precision has no loss scale.
    for (const Hyperparameters::Entry &entry : trainer.hyperparameters.getAll())
      if (has(entry.name) || !isOfLossScaling(entry.name))
        hyperparameters.set(entry.name, getNumber<double>(entry.name));
    uint64_t lossScaleAge = getNumberOr("loss_scale_age", 0);
    ParameterGroups groups = trainer.makeGroups(readGroups());
    auto seed = getNumber<uint64_t>("seed"), passes = getNumber<uint64_t>("passes"),
         steps = getNumber<uint64_t>("step");
    std::vector<Trainer::ConditionalParameter> conditional = trainer.conditionalParameters;
    for (Trainer::ConditionalParameter &parameter : conditional) {
      parameter.stepCount = getNumberOr("step." + parameter.name, steps);
      parameter.hasGradient = getNumberOr("has_gradient." + parameter.name, 1) != 0;
    }

    std::optional<SavedDropoutStates> dropoutStates;
    if (auto stored = file.getTensors().find(dropoutStatesName); stored != file.getTensors().end())
      dropoutStates = {getText("cudnn_dropout_states"), std::string(stored->second.bytes)};

    matcher.loadClaimed();
    for (auto [role, name] : trainer.getMoments())
      if (!matcher.hasClaimed(role))
        trainer.variables.release(role);
    trainer.hasGradients = matcher.hasClaimed(DF_GRADIENT);
    trainer.conditionalParameters = std::move(conditional);
    trainer.hyperparameters = hyperparameters;
    trainer.lossScaler.updatesSinceChange = lossScaleAge;
    trainer.groups = std::move(groups);
    trainer.setSeed(seed, trainer.firstStream);
    trainer.key.step = passes;
    trainer.device.restoreDropoutStates(trainer.key, dropoutStates);
    trainer.stepCount = steps;
    trainer.notes.clear();
    for (const auto &[key, text] : file.getMetadata())
      if (key.starts_with(notePrefix))
        trainer.notes[key.substr(notePrefix.size())] = text;
  }

private:
  bool has(std::string_view name) const { return file.getMetadata().contains(withPrefix(name)); }

  const std::string &getText(std::string_view name) const {
    auto found = file.getMetadata().find(withPrefix(name));
    if (found == file.getMetadata().end())
      refuse(file, "the checkpoint is damaged: it has no ", name);
    return found->second;
  }

  template <typename Number>
  Number getNumber(std::string_view name) const {
    if (std::optional<Number> number = fromText<Number>(getText(name)))
      return *number;
    refuse(file, "the checkpoint is damaged: its ", name, " is ", quote(getText(name)));
  }

  uint64_t getNumberOr(const std::string &name, uint64_t absent) const {
    return has(name) ? getNumber<uint64_t>(name) : absent;
  }

  std::vector<GroupRequest> readGroups() const {
    std::vector<GroupRequest> groups;
    for (std::string prefix; has((prefix = "group." + toText(groups.size()) + ".") + "params.0");) {
      GroupRequest &group = groups.emplace_back();
      for (std::string key; has(key = prefix + "params." + toText(group.patterns.size()));)
        group.patterns.push_back(getText(key));
      for (const Hyperparameters::Entry &entry : trainer.hyperparameters.getAll())
        if (has(prefix + entry.name))
          group.hyperparameters.emplace_back(entry.name, getNumber<double>(prefix + entry.name));
    }
    return groups;
  }

  TensorMatcher checkTensors() const {
    TensorMatcher matcher(trainer.module, trainer.variables, file);
    if (getText("optimizer") != trainer.module.getInfo().optimizer)
      refuse(file, "the checkpoint's optimizer is ", printable(getText("optimizer")),
             ", but the module's is ", trainer.module.getInfo().optimizer,
             "; to take only its weights, compile with ", fixIt(OptionId::weights));
    // Adam has moments from its first step on. SGD's momentum, like the gradients, may be absent.
    bool needsMoments =
        trainer.recipe.optimizer != Optimizer::Sgd && getNumber<uint64_t>("step") > 0;
    for (const Section &section : listSections(trainer))
      if (section.role != DF_VALUE &&
          (matcher.hasSection(section) || (needsMoments && section.role != DF_GRADIENT)))
        matcher.claim(section);
    matcher.requireAllClaimed();
    return matcher;
  }

  Trainer &trainer;
  const SafetensorsFile &file;
};

} // namespace

void loadCheckpoint(Trainer &trainer, const std::string &path) {
  auto load = [&](std::optional<std::string_view> copy) {
    catchFileErrors([&] { CheckpointLoader(trainer, SafetensorsFile(path, copy)).load(); });
  };
  const DataParallel *dataParallel = trainer.getDataParallel();
  if (!dataParallel)
    return load(std::nullopt);

  // Rank 0 reads the file and broadcasts its bytes, so the ranks need no shared disk. Reading,
  // allocating and loading can each fail on one rank, so each ends in a rendezvous.
  Communicator *ranks = &dataParallel->getCommunicator();
  std::string claim = dataParallel->makeClaims("is loading a checkpoint");
  std::optional<SafetensorsFile> file;
  auto size = size_t(ranks->rendezvousAndReduce(claim, [&] {
    if (ranks->getRank() == 0)
      catchFileErrors([&] { file.emplace(path); });
    return Communicator::Numbers{file ? double(file->getBytes().size()) : 0};
  })[0]);
  Block copy;
  ranks->rendezvous(claim, [&] { copy = Block(file ? 0 : size); });
  char *bytes =
      file ? const_cast<char *>(file->getBytes().data()) : static_cast<char *>(copy.getData());
  ranks->broadcast(bytes, size, 0);
  ranks->rendezvous(claim, [&] { load(std::string_view(bytes, size)); });
}

std::shared_ptr<VariableStore> loadTrainedWeights(ModuleInstance &instance,
                                                  const std::string &path) {
  auto variables = std::make_shared<VariableStore>(instance);
  catchFileErrors([&] {
    SafetensorsFile file(path);
    // A file of plain weights will do too, so this call only serves to refuse a newer format.
    isCheckpoint(file);
    TensorMatcher(instance.getModule(), *variables, file).loadClaimed();
  });
  return variables;
}

} // namespace dropforge::runtime
