#include "runtime/Training/SaveAdapter.h"

#include "lib/Support/Adapters.h"
#include "lib/Support/Arrays/Safetensors.h"
#include "lib/Support/PendingFile.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <set>

namespace dropforge::runtime {
namespace {

const DfTorchName &getTorchName(const Module &module, size_t variable) {
  return *module.getDescriptor().export_info->torch_names[variable];
}

/// The `name` of a tensor without its last `count` parts, as the path of a module.
std::string getModulePath(std::string_view name, int count) {
  for (; count > 0; --count)
    name = name.substr(0, name.rfind('.'));
  return std::string(name);
}

std::string makeConfig(const Trainer &trainer) {
  const Module &module = trainer.module;
  std::set<std::string> targets, saved;
  std::set<size_t> factors;
  int64_t rank = 0;
  bool isFanInFanOut = true;
  for (const DfAdapterInfo *adapter : module.getAdapters()) {
    std::string name = adapter->name;
    size_t a = trainer.variables.find((name + adapterSuffixA).c_str());
    factors.insert({a, trainer.variables.find((name + adapterSuffixB).c_str())});
    targets.insert(getModulePath(getTorchName(module, a).name, 2));
    rank = module.getVariables()[a].tensor.shape[0];
    // PyTorch itself stores such a weight transposed, as in GPT-2's Conv1D.
    isFanInFanOut &= adapter->is_transposed && adapter->weight == name + ".weight";
  }
  for (size_t variable = 0; variable < module.getVariables().size(); ++variable)
    if (!factors.contains(variable))
      saved.insert(getModulePath(getTorchName(module, variable).name, 1));
  const DfAdapterInfo &first = *module.getAdapters().front();
  nlohmann::json config = {{"peft_type", "LORA"},
                           {"r", rank},
                           {"lora_alpha", first.alpha},
                           {"lora_dropout", first.dropout},
                           {"target_modules", targets},
                           {"modules_to_save", nullptr},
                           {"fan_in_fan_out", isFanInFanOut},
                           {"bias", "none"},
                           {"inference_mode", true}};
  // Some readers take only an integer.
  if (constexpr double largest = 1e9;
      first.alpha < largest && first.alpha == std::floor(first.alpha))
    config["lora_alpha"] = int64_t(first.alpha);
  if (!saved.empty())
    config["modules_to_save"] = saved;
  return config.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

std::string transpose(std::string_view matrix, size_t rows, size_t elementBytes) {
  std::string result(matrix.size(), '\0');
  size_t count = matrix.size() / elementBytes, columns = count / rows;
  for (size_t at = 0; at < count; ++at)
    matrix.copy(&result[(at % columns * rows + at / columns) * elementBytes], elementBytes,
                at * elementBytes);
  return result;
}

} // namespace

void requireTorchNames(const Module &module) {
  if (module.getAdapters().empty())
    fail(DF_INVALID_ARGUMENT, "the module has no adapters to save; compile it with ",
         fixIt(OptionId::lora));
  for (size_t variable = 0; const DfVariableSpec &spec : module.getVariables()) {
    if (*getTorchName(module, variable++).name)
      continue;
    fail(DF_INVALID_ARGUMENT, "PEFT could not load the adapter: ",
         isAdapterName(spec.tensor.name)
             ? "the model's file does not say which one module of PyTorch's has "
             : "it stores only whole modules, by name, and no module that is trained whole has ",
         quote(spec.tensor.name), "; save a checkpoint, and deploy it with ",
         fixIt(OptionId::weights));
  }
}

void saveAdapter(const Trainer &trainer, const std::string &folder) {
  requireTorchNames(trainer.module);
  trainer.variables.requireFinite(folder);
  std::vector<TensorToStore> tensors;
  std::string buffer;
  for (size_t variable = 0; variable < trainer.module.getVariables().size(); ++variable) {
    const DfTensor &spec = trainer.module.getVariables()[variable].tensor;
    const DfTorchName &torch = getTorchName(trainer.module, variable);
    std::vector<int64_t> shape(spec.shape, spec.shape + spec.rank);
    if (torch.is_transposed)
      std::ranges::reverse(shape);
    auto read = [&, variable]() -> std::string_view {
      trainer.variables.readInto(DF_VALUE, variable, buffer);
      if (torch.is_transposed)
        buffer = transpose(buffer, spec.shape[0], df_element_size(spec.type));
      return buffer;
    };
    tensors.push_back(
        {std::string("base_model.model.") + torch.name, df_element_name(spec.type), shape, read});
  }
  catchFileErrors([&] {
    std::filesystem::path path = folder;
    if (std::error_code error; !std::filesystem::create_directories(path, error) && error)
      throw std::system_error(error, "cannot create " + folder);
    PendingFile config(path / "adapter_config.json");
    config.write([&](std::ostream &os) { os << makeConfig(trainer); });
    config.flushToDisk();
    writeSafetensors(path / "adapter_model.safetensors", tensors, {{"format", "pt"}});
    config.commit();
  });
}

} // namespace dropforge::runtime
