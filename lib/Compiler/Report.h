// The text of `--report`. It counts what is in the IR, so it cannot disagree with the module.

#ifndef DROPFORGE_LIB_COMPILER_REPORT_H
#define DROPFORGE_LIB_COMPILER_REPORT_H

#include "dropforge/Codegen/Machine.h"
#include "dropforge/Codegen/Program.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Onnx/Import.h"
#include "mlir/Pass/PassInstrumentation.h"

#include <chrono>

namespace dropforge {

class Report {
public:
  /// Records what each graph pass adds and removes.
  std::unique_ptr<PassInstrumentation> watchPasses();

  void addImport(ModuleOp module, Mode mode, const Target &target);
  void addFrozen(ArrayRef<FrozenTensor> frozen);
  void addGraph(ModuleOp module, Mode mode);
  void addProgram(const Program &program);
  /// Each stage ends when the next one begins, or at `finish`.
  void beginStage(StringRef name);

  std::string finish();

private:
  class Watcher;
  using Clock = std::chrono::steady_clock;

  void addTraining(TrainingOp training);
  void addLine(StringRef label, const Twine &content);
  /// A list such as "2 dropout, 53 batch_norm", of the ops that some passes added or removed.
  void addChanges(StringRef label, ArrayRef<StringRef> passes, ArrayRef<StringRef> ops, int sign);

  std::string text;
  llvm::StringMap<llvm::StringMap<int64_t>> changes; ///< By pass, then by op.
  SmallVector<std::string> times;
  StringRef stage;
  Clock::time_point stageStart;
};

} // namespace dropforge

#endif
