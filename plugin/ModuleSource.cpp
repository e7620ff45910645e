#include "plugin/ModuleSource.h"

#include "lib/Support/Text.h"
#include "plugin/Messages.h"

#include <algorithm>

namespace dropforge::plugin {
namespace {

/// Whether an error would recur with any other nodes.
bool isGeneral(DiagnosticCode code) {
  return code == DiagnosticCode::FileError || code == DiagnosticCode::OutOfMemory ||
         code == DiagnosticCode::InvalidOption;
}

/// The compiler's warnings about the model are only information here, since the session does as
/// ONNX Runtime would. Those about the provider's options are for the user to act on.
void report(const Message &message, Log log) {
  if (message.code == DiagnosticCode::FileError ||
      message.code == DiagnosticCode::OptionHasNoEffect)
    log.warn("Dropforge: " + message.text);
  else
    log.inform("Dropforge: " + message.text);
}

/// ONNX Runtime allocates each output for the type that it has inferred.
std::optional<Message> checkOutputs(const PartitionModel &model, const DfModule &module) {
  for (size_t index = 0; index < model.outputNames.size(); ++index) {
    const DfTensorSpec *output = df_module_output(&module, index);
    const std::string &name = model.outputNames[index];
    if (!output || output->name != name || int(output->type) != model.outputElements[index])
      return Message{Message::Error,
                     "the compiler and ONNX Runtime disagree on the type of " + text::quote(name),
                     ""};
  }
  return std::nullopt;
}

} // namespace

std::variant<LoadedModule, Message> ModuleSource::get(const PartitionModel &model,
                                                      const Signature &signature) {
  const auto &[settings, cache, log] = context;
  std::string encoded = model.encode(signature);
  cache::Digest key = cache::Hasher().add("partition").add(encoded).add(weightsDigest).finish();
  if (std::optional<std::string> refusal = cache.findRecord(key, settings.compile))
    return decodeMessages(*refusal).at(0);

  cache::Outcome outcome =
      cache.fetchOrCompile(key, modelFile, settings.compile, {}, [&](const Hooks &) {
        getWeightsPath();
        return cache::Compiled{compiler.compile(encoded, context.settings),
                               compiler.getPath(moduleFile)};
      });
  const std::vector<Message> &messages = outcome.result.messages;
  if (auto error = std::ranges::find(messages, Message::Error, &Message::severity);
      error != messages.end()) {
    if (isGeneral(error->code))
      throw std::runtime_error(error->text);
    // A failure with no code, such as the linker's, may not recur.
    if (error->code != DiagnosticCode::Other)
      cache.storeRecord(key, settings.compile, encodeMessages({*error}));
    return *error;
  }
  for (const Message &message : messages)
    report(message, log);
  log.inform(outcome.entry ? "Dropforge found a partition in its cache"
                           : "Dropforge compiled a partition");
  ModulePointer module = load(outcome.entry);
  if (std::optional<Message> error = checkOutputs(model, *module))
    return *error;
  return LoadedModule{std::move(module), std::ranges::count(messages, DiagnosticCode::RankAssumed,
                                                            &Message::code) > 0};
}

std::filesystem::path ModuleSource::getWeightsPath() {
  std::filesystem::path path = compiler.getPath(weightsFile);
  if (!hasWeights)
    writeWeights(path);
  hasWeights = true;
  return path;
}

ModulePointer ModuleSource::load(std::optional<cache::Entry> &entry) {
  DfModule *module = nullptr;
  DfError error;
  DfStatus status = DF_OK;
  if (entry) {
    status = df_module_load(entry->getLoadPath().c_str(), &module, &error);
  } else {
    // This loads a copy, since a temporary folder may forbid code.
    auto file = cache::Descriptor::open(AT_FDCWD, compiler.getPath(moduleFile), O_RDONLY);
    Mapping mapping(file, file.getStatus().st_size);
    status = df_module_load_memory(mapping.data.get(), mapping.bytes, &module, &error);
  }
  if (status != DF_OK)
    throw std::runtime_error(error.message);
  return {module, df_module_release};
}

} // namespace dropforge::plugin
