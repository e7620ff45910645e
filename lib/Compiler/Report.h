// The report of what a compilation did. Its numbers are counted in the IR, so they cannot disagree
// with the module.

#ifndef DROPFORGE_LIB_COMPILER_REPORT_H
#define DROPFORGE_LIB_COMPILER_REPORT_H

#include "dropforge/Codegen/Machine.h"
#include "dropforge/Codegen/Program.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Onnx/Import.h"
#include "lib/Compiler/StepMemory.h"
#include "mlir/Pass/PassInstrumentation.h"

#include <chrono>

namespace dropforge {

class Report {
public:
  /// Gives the instrumentation that records which ops each graph pass adds and removes.
  std::unique_ptr<PassInstrumentation> watchPasses();

  // Each of these adds the lines for one stage, and is called at its end.
  void addImport(ModuleOp module, Mode mode, const Target &target);
  void addFrozen(ArrayRef<FrozenTensor> frozen);
  void addGraph(ModuleOp module, Mode mode);
  void addProgram(const Program &program, ModuleOp module);
  /// Adds a line for a further CPU of a module for several. All other lines describe the first.
  void addCpu(const Program &program, const Target &target);
  /// Each stage ends when the next one begins, or at `finish`. One that repeats adds to its time.
  void beginStage(StringRef name);

  /// Returns the report, with the stages' times as its last line.
  std::string finish();

private:
  class Watcher;
  using Clock = std::chrono::steady_clock;

  void addTraining(TrainingOp training);
  void addQuantization(ModuleOp module);
  void addSizes(ModuleOp module);
  void addStates(func::FuncOp main);
  void addTasks(const Program &program, ModuleOp module);
  void addMemory(const StepMemory &memory, int64_t weightBytes);
  void addLine(StringRef label, const Twine &content);
  /// Adds a line such as "2 dropout, 53 batch_norm", which counts the `ops` that the `passes` added
  /// (with a `sign` of 1) or removed (with -1).
  void addChanges(StringRef label, ArrayRef<StringRef> passes, ArrayRef<StringRef> ops, int sign);

  std::string text;
  std::string tasksText; ///< A line for each kernel, which follows the summary.
  /// The net change in the number of ops, by the pass's name and then by the op's.
  llvm::StringMap<llvm::StringMap<int64_t>> changes;
  std::optional<StepMemory> step; ///< For a module that trains.
  int64_t storedBytes = 0;        ///< Of the weights of all CPUs so far.
  llvm::MapVector<StringRef, std::chrono::duration<double>> times;
  StringRef stage;
  Clock::time_point stageStart;
};

} // namespace dropforge

#endif
