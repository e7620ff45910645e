#include "plugin/Fallback.h"

namespace dropforge::plugin {

void Fallback::open() {
  std::scoped_lock lock(opening);
  if (session)
    return;
  Ort::SessionOptions options;
  // A second pool would compete with the host's, and could exceed the threads that it allows.
  options.SetIntraOpNumThreads(1);
  // The host's session reports any error, and has given any warning.
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  // The host has already removed what it was asked to, and the dropouts that are left must stay.
  options.AddConfigEntry("optimization.disable_specified_optimizers", "EliminateDropout");
  mapping = weights.map();
  if (mapping.data) {
    options.AddExternalInitializersFromFilesInMemory({weightsFile}, {mapping.data.get()},
                                                     {mapping.bytes});
    options.AddConfigEntry("session.use_external_initializer_file_buffers_directly", "1");
  }
  Signature anyShapes = model.inputTypes;
  for (TensorType &type : anyShapes)
    type.shape.reset();
  std::string encoded = model.encode(anyShapes);
  environment = Ort::Env(); // This is another reference to the host's.
  session = Ort::Session(environment, encoded.data(), encoded.size(), options);
}

std::vector<Ort::Value> Fallback::run(std::span<const OrtValue *const> inputs) {
  open();
  auto toPointers = [](const std::vector<std::string> &names) {
    std::vector<const char *> pointers;
    pointers.reserve(names.size());
    for (const std::string &name : names)
      pointers.push_back(name.c_str());
    return pointers;
  };
  std::vector<OrtValue *> outputs(model.outputNames.size());
  Ort::ThrowOnError(Ort::GetApi().Run(
      session, nullptr, toPointers(model.inputNames).data(), inputs.data(), inputs.size(),
      toPointers(model.outputNames).data(), outputs.size(), outputs.data()));
  return {outputs.begin(), outputs.end()};
}

} // namespace dropforge::plugin
