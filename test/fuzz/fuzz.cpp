// libFuzzer's entry for each reader, which --reader=NAME chooses. scripts/fuzz runs them all.
// A reader may refuse any input, but must not crash, hang or touch what it does not own.

#include "dropforge/Compiler.h"
#include "lib/Support/Arrays/ArrayFiles.h"
#include "lib/Support/Arrays/Npy.h"
#include "lib/Support/Arrays/TensorProto.h"
#include "runtime/Failure.h"
#include "runtime/Loader/ModuleFile.h"

#include <map>

#include <sys/mman.h>
#include <unistd.h>

using namespace dropforge;

namespace {

std::string asFile(std::string_view bytes) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 ||
      pwrite(file, bytes.data(), bytes.size(), 0) != ssize_t(bytes.size()))
    std::abort();
  return "/proc/self/fd/" + std::to_string(file);
}

/// Through the graph passes too, which trust what the importer lets by. The length picks a mode.
void readModel(std::string_view bytes) {
  CompileOptions options;
  options.emit = Emit::Dot;
  if (bytes.size() % 4 == 0)
    options.mode = ModeOption::Training;
  if (bytes.size() % 8 == 0)
    options.loss = "mse";
  std::ostringstream drawing;
  compile({bytes.starts_with('<') ? "model.onnxtxt" : "model.onnx", bytes}, drawing, options);
}

/// What loads must also train.
void readCheckpoint(std::string_view bytes) {
  static DfTrainer *const trainer = [] {
    DfModule *module = nullptr;
    DfTrainer *created = nullptr;
    if (df_module_load("checkpoint.so", &module, nullptr) ||
        df_trainer_create(module, 1, &created, nullptr))
      std::abort();
    df_module_release(module);
    return created;
  }();
  if (df_trainer_load(trainer, asFile(bytes).c_str(), nullptr) == DF_OK)
    df_trainer_apply(trainer, nullptr);
}

void (*reader)(std::string_view) = nullptr;

} // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(const int *count, char ***arguments) {
  auto readArchive = [](std::string_view bytes) { readArrays(asFile(bytes)); };
  const std::map<std::string_view, void (*)(std::string_view)> readers = {
      {"--reader=model", readModel},
      {"--reader=checkpoint", readCheckpoint},
      {"--reader=npz", readArchive},
      {"--reader=safetensors", readArchive},
      {"--reader=npy", [](std::string_view bytes) { decodeNpy(std::string(bytes)); }},
      {"--reader=pb", [](std::string_view bytes) { decodeTensorProto(bytes); }},
      // Loading would run the input as code, so this stops at the checks before that.
      {"--reader=module", [](std::string_view bytes) { runtime::ModuleFile{std::span(bytes)}; }}};
  for (const char *argument : std::span(*arguments, *count))
    if (readers.contains(argument))
      reader = readers.at(argument);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  try {
    reader({data, size});
  } catch (const std::runtime_error &) { // NOLINT(bugprone-empty-catch): a refusal is right.
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
