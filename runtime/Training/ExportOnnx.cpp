#include "runtime/Training/ExportOnnx.h"

#include "lib/Support/PendingFile.h"

namespace dropforge::runtime {

void exportOnnx(const Trainer &trainer, const std::string &path) {
  const DfTrainingInfo &info = *trainer.module.getDescriptor().training;
  if (info.onnx_bytes == 0)
    fail(DF_FILE_FAILED, "cannot write ", printable(path),
         ": the model exceeds the 2 GiB that one ONNX file "
         "holds; save a checkpoint, and deploy it with ",
         fixIt(OptionId::weights));
  trainer.variables.requireFinite(path);
  std::string_view model(trainer.module.getWeights(info.onnx_offset), info.onnx_bytes);
  auto write = [&](std::ostream &os) {
    std::string buffer;
    size_t written = 0, variable = 0;
    for (const DfVariableInfo *stored : trainer.module.getStoredVariables()) {
      os << model.substr(written, stored->onnx_offset - written)
         << trainer.variables.readInto(DF_VALUE, variable++, buffer);
      written = stored->onnx_offset;
    }
    os << model.substr(written);
  };
  catchFileErrors([&] { writeDurably(path, write); });
}

} // namespace dropforge::runtime
