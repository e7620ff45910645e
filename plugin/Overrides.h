// Finds the initializers that a program has replaced with `AddInitializer`.
//
// ONNX Runtime applies those after partitioning, and shows a plugin only the file's values. It has
// no call that lists them, but it refuses to add a name twice. So a copy of the options is asked
// to.

#ifndef DROPFORGE_PLUGIN_OVERRIDES_H
#define DROPFORGE_PLUGIN_OVERRIDES_H

#include "plugin/Ort.h"

#include <map>

namespace dropforge::plugin {

class Overrides {
public:
  explicit Overrides(const OrtSessionOptions *original)
      : options(Ort::ConstSessionOptions(original).Clone()),
        probe(Ort::Value::CreateTensor(
            Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault), &element, 1, nullptr,
            0)) {}
  Overrides(const Overrides &) = delete;
  Overrides &operator=(const Overrides &) = delete;

  bool contains(const std::string &name) {
    auto [answer, isNew] = answers.try_emplace(name);
    if (isNew)
      answer->second =
          !Ort::Status(Ort::GetApi().AddInitializer(options, name.c_str(), probe)).IsOK();
    return answer->second;
  }

private:
  Ort::SessionOptions options;
  float element = 0;
  Ort::Value probe;
  std::map<std::string, bool> answers;
};

} // namespace dropforge::plugin

#endif
