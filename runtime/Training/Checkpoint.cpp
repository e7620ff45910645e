#include "runtime/Training/Checkpoint.h"

#include "lib/Support/Checkpoint.h"
#include "lib/Support/Numbers.h"
#include "lib/Support/PendingFile.h"
#include "runtime/Failure.h"

#include <algorithm>

namespace dropforge::runtime {
namespace {

constexpr std::string_view notePrefix = "dropforge.note.";
/// The name of a tensor, and of the metadata that says where it comes from.
constexpr const char *dropoutStatesName = "dropforge.cudnn_dropout_states";

std::string withPrefix(std::string_view name) {
  return std::string(optimizerStatePrefix).append(name);
}

/// Gives the failures of the file formats a status.
void reportingFiles(auto action) {
  try {
    action();
  } catch (const Failure &) {
    throw;
  } catch (const std::runtime_error &error) {
    fail(DF_FILE_FAILED, printable(error.what()));
  }
}

/// One tensor for each variable, or for each parameter, under names with one prefix.
struct Section {
  DfRole role;
  std::string prefix;
};

std::vector<Section> listSections(const Trainer &trainer) {
  std::vector<Section> sections = {{DF_VALUE, ""}, {DF_GRADIENT, withPrefix("gradient.")}};
  for (auto [role, name] : trainer.getMoments())
    sections.push_back({role, withPrefix(name) + "."});
  return sections;
}

void forEachTensor(const State &state, const Section &section, auto visit) {
  for (size_t variable = 0; const DfVariableSpec &spec : state.getVariables()) {
    if (section.role == DF_VALUE || spec.is_parameter)
      visit(variable, section.prefix + spec.tensor.name);
    ++variable;
  }
}

std::string_view readBytes(const State &state, DfRole role, size_t variable, std::string &buffer) {
  buffer.resize(df_tensor_size(&state.getVariables()[variable].tensor));
  state.read(role, variable, buffer.data());
  return buffer;
}

/// Without these, deploying a checkpoint would go back to the weights of the model's file.
std::map<std::string, StoredTensor> listReplacedWeights(const Module &module) {
  const DfTrainingInfo &info = *module.getDescriptor().training;
  std::map<std::string, StoredTensor> weights;
  for (const DfTensorInfo *weight : std::span(info.replaced, info.replaced_count)) {
    std::vector<int64_t> shape;
    for (const DfDimInfo *dim : std::span(weight->dims, weight->rank))
      shape.push_back(dim->size);
    DfTensor tensor = {weight->name, DfElementType(weight->element_type), shape.size(),
                       shape.data(), nullptr};
    weights[weight->name] = {df_element_name(tensor.type),
                             shape,
                             {module.getWeights(weight->default_offset), df_tensor_size(&tensor)}};
  }
  return weights;
}

/// A file of a run that has diverged must not replace a good one.
void requireFinite(const State &state, const std::string &path) {
  for (size_t variable = 0; variable < state.getVariables().size(); ++variable)
    if (state.hasDiverged(variable))
      fail(DF_NOT_FINITE, quote(state.getVariables()[variable].tensor.name),
           " is no longer finite, so ", printable(path), " was not written");
}

[[noreturn]] void refuse(const SafetensorsFile &file, const auto &...parts) {
  fail(DF_FILE_FAILED, printable(file.getPath()), ": ", parts...);
}

/// Claims a file's tensors one section at a time, and checks that each is whole and fits.
class Inventory {
public:
  /// Claims the variables' values, and the frozen weights that a checkpoint holds.
  Inventory(const Module &module, State &state, const SafetensorsFile &file)
      : state(state), file(file), unclaimed(file.getTensors()) {
    claim({DF_VALUE, ""});
    for (const auto &[name, weight] : listReplacedWeights(module))
      if (auto stored = unclaimed.extract(name); !stored || stored.mapped().bytes != weight.bytes)
        refuse(file, "the frozen weight ", quote(name),
               " is not the one that the checkpoint was trained with");
    for (const auto &[name, tensor] : unclaimed)
      if (!name.starts_with(optimizerStatePrefix))
        refuse(file, "the checkpoint has the tensor ", quote(name),
               ", which this module does not train; compile it again, and name that tensor too in ",
               fixIt(OptionId::train));
  }

  bool offers(const Section &section) const {
    return std::ranges::any_of(
        unclaimed, [&](const auto &tensor) { return tensor.first.starts_with(section.prefix); });
  }

  void claim(const Section &section) {
    forEachTensor(
        state, claimed.emplace_back(section), [&](size_t variable, const std::string &name) {
          auto stored = unclaimed.extract(name);
          if (!stored)
            refuse(file, "the checkpoint has no tensor ", quote(name),
                   "; it may be of another model, or of another choice of parameters");
          state.requireFit(variable, stored.mapped().elementType, stored.mapped().shape,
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

  void loadClaimed() {
    for (const Section &section : claimed)
      state.allocate(section.role);
    for (const Section &section : claimed)
      forEachTensor(state, section, [&](size_t variable, const std::string &name) {
        state.write(section.role, variable, file.getTensors().at(name).bytes.data());
      });
  }

private:
  State &state;
  const SafetensorsFile &file;
  std::map<std::string, StoredTensor> unclaimed;
  std::vector<Section> claimed;
};

class Loader {
public:
  Loader(Trainer &trainer, const SafetensorsFile &file) : trainer(trainer), file(file) {}

  void load() {
    if (!isCheckpoint(file))
      refuse(file, "this file has weights, but is not a checkpoint; start from it with ",
             fixIt(OptionId::weights));
    Inventory inventory = checkTensors();
    Hyperparameters hyperparameters = trainer.hyperparameters;
    for (const Hyperparameters::Entry &entry : trainer.hyperparameters.getAll())
      hyperparameters.set(entry.name, getNumber<double>(entry.name));
    auto seed = getNumber<uint64_t>("seed"), passes = getNumber<uint64_t>("passes"),
         steps = getNumber<uint64_t>("step");
    std::vector<Trainer::ConditionalParameter> conditional = trainer.conditionalParameters;
    for (Trainer::ConditionalParameter &parameter : conditional) {
      parameter.stepCount = getNumberOr("step." + parameter.name, steps);
      parameter.hasGradient = getNumberOr("has_gradient." + parameter.name, 1) != 0;
    }

    std::optional<Device::DropoutStates> dropoutStates;
    if (auto stored = file.getTensors().find(dropoutStatesName); stored != file.getTensors().end())
      dropoutStates = {getText("cudnn_dropout_states"), std::string(stored->second.bytes)};

    inventory.loadClaimed();
    for (auto [role, name] : trainer.getMoments())
      if (!inventory.hasClaimed(role))
        trainer.state.release(role);
    trainer.hasGradients = inventory.hasClaimed(DF_GRADIENT);
    trainer.conditionalParameters = std::move(conditional);
    trainer.hyperparameters = hyperparameters;
    trainer.setSeed(seed, trainer.stream);
    trainer.key.step = passes;
    trainer.device.restoreDropoutStates(trainer.key, dropoutStates);
    trainer.stepCount = steps;
    trainer.notes.clear();
    for (const auto &[key, text] : file.getMetadata())
      if (key.starts_with(notePrefix))
        trainer.notes[key.substr(notePrefix.size())] = text;
  }

private:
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
    return file.getMetadata().contains(withPrefix(name)) ? getNumber<uint64_t>(name) : absent;
  }

  Inventory checkTensors() const {
    Inventory inventory(trainer.module, trainer.state, file);
    if (getText("optimizer") != trainer.module.getInfo().optimizer)
      refuse(file, "the checkpoint's optimizer is ", printable(getText("optimizer")),
             ", but the module's is ", trainer.module.getInfo().optimizer,
             "; to take only its weights, compile with ", fixIt(OptionId::weights));
    // Adam has moments from its first step on.
    bool needsMoments = trainer.getMoments().size() > 1 && getNumber<uint64_t>("step") > 0;
    for (const Section &section : listSections(trainer))
      if (section.role != DF_VALUE &&
          (inventory.offers(section) || (needsMoments && section.role != DF_GRADIENT)))
        inventory.claim(section);
    inventory.requireAllClaimed();
    return inventory;
  }

  Trainer &trainer;
  const SafetensorsFile &file;
};

} // namespace

void saveCheckpoint(const Trainer &trainer, const std::string &path) {
  requireFinite(trainer.state, path);
  Metadata metadata = {{checkpointVersionKey, checkpointVersion},
                       {withPrefix("optimizer"), trainer.module.getInfo().optimizer},
                       {withPrefix("seed"), toText(trainer.key.seed)},
                       {withPrefix("passes"), toText(trainer.key.step)},
                       {withPrefix("step"), toText(trainer.stepCount)}};
  for (const Hyperparameters::Entry &entry : trainer.hyperparameters.getAll())
    metadata[withPrefix(entry.name)] = toText(entry.value);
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
    if (section.role == DF_GRADIENT ? trainer.hasGradients : trainer.state.has(section.role))
      forEachTensor(trainer.state, section, [&](size_t variable, const std::string &name) {
        const DfTensor &spec = trainer.state.getVariables()[variable].tensor;
        tensors.push_back({name,
                           df_element_name(spec.type),
                           {spec.shape, spec.shape + spec.rank},
                           [&, variable, role = section.role] {
                             return readBytes(trainer.state, role, variable, buffer);
                           }});
      });
  for (const auto &[name, weight] : listReplacedWeights(trainer.module))
    tensors.push_back(
        {name, weight.elementType, weight.shape, [bytes = weight.bytes] { return bytes; }});
  std::optional<Device::DropoutStates> states = trainer.device.saveDropoutStates(trainer.key);
  if (states) {
    metadata[dropoutStatesName] = states->origin;
    tensors.push_back({dropoutStatesName, "uint8", {int64_t(states->bytes.size())}, [&] {
                         return std::string_view(states->bytes);
                       }});
  }
  reportingFiles([&] { writeSafetensors(path, tensors, metadata); });
}

void loadCheckpoint(Trainer &trainer, const std::string &path) {
  auto load = [&](std::optional<std::string_view> copy) {
    reportingFiles([&] { Loader(trainer, SafetensorsFile(path, copy)).load(); });
  };
  Communicator *ranks = trainer.getCommunicator();
  if (!ranks)
    return load(std::nullopt);

  // All ranks load the bytes that one has read, so they need no shared disk.
  std::string claim = trainer.sign("is loading a checkpoint");
  std::optional<SafetensorsFile> file;
  auto size = size_t(ranks->meetAndSum(claim, [&] {
    if (ranks->getRank() == 0)
      reportingFiles([&] { file.emplace(path); });
    return Communicator::Numbers{file ? double(file->getBytes().size()) : 0};
  })[0]);
  Block copy;
  ranks->meet(claim, [&] { copy = Block(file ? 0 : size); });
  char *bytes =
      file ? const_cast<char *>(file->getBytes().data()) : static_cast<char *>(copy.getData());
  ranks->broadcast(bytes, size, 0);
  ranks->meet(claim, [&] { load(std::string_view(bytes, size)); });
}

std::shared_ptr<State> loadTrainedWeights(Executor &executor, const std::string &path) {
  auto state = std::make_shared<State>(executor);
  reportingFiles([&] {
    SafetensorsFile file(path);
    isCheckpoint(file); // It refuses a newer format. Plain weights are as good as a checkpoint's.
    Inventory(executor.getModule(), *state, file).loadClaimed();
  });
  return state;
}

void exportOnnx(const Trainer &trainer, const std::string &path) {
  const DfTrainingInfo &info = *trainer.module.getDescriptor().training;
  if (info.onnx_bytes == 0)
    fail(DF_FILE_FAILED, "cannot write ", printable(path),
         ": the model exceeds the 2 GiB that one ONNX file "
         "holds; save a checkpoint, and deploy it with ",
         fixIt(OptionId::weights));
  requireFinite(trainer.state, path);
  std::string_view model(trainer.module.getWeights(info.onnx_offset), info.onnx_bytes);
  auto write = [&](std::ostream &os) {
    std::string buffer;
    size_t written = 0, variable = 0;
    for (const DfVariableInfo *stored : trainer.module.getStoredVariables()) {
      os << model.substr(written, stored->onnx_offset - written)
         << readBytes(trainer.state, DF_VALUE, variable++, buffer);
      written = stored->onnx_offset;
    }
    os << model.substr(written);
  };
  reportingFiles([&] { writeDurably(path, write); });
}

} // namespace dropforge::runtime
