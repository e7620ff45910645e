// Pass statistics that also count when MLIR is a release build.
//
// A release build of MLIR, as distributions ship it, compiles `mlir::Pass::Statistic` to an empty
// class whose constructor drops the name, and leaves out the code that prints it. So the build
// substitutes the class below for it in the code that TableGen generates from a `Statistic`, and
// `Pass::getStatistics()` must not be used.

#ifndef DROPFORGE_IR_PASSSTATISTICS_H
#define DROPFORGE_IR_PASSSTATISTICS_H

#include "dropforge/IR/Support.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "llvm/ADT/MapVector.h"

#include <mutex>

namespace dropforge {

/// A counter that is a member of a pass. Each thread has its own clone of a pass, so a counter
/// needs no lock.
class PassStatistic {
public:
  /// The counters of one pass, in the order of their declarations.
  struct List {
    SmallVector<PassStatistic *> counters;
  };

  PassStatistic(List *pass, StringLiteral name, StringLiteral description)
      : name(name), description(description) {
    pass->counters.push_back(this);
  }
  PassStatistic(const PassStatistic &) = delete;

  void operator++() { ++count; }
  void operator+=(uint64_t amount) { count += amount; }

private:
  friend class PassStatistics;

  StringRef name, description;
  uint64_t count = 0;
};

/// The base class of a pass on an `Op` that has statistics.
template <typename Op>
class PassWithStatistics : public OperationPass<Op>, public PassStatistic::List {
protected:
  explicit PassWithStatistics(mlir::TypeID id) : OperationPass<Op>(id) {}
  /// A clone starts with an empty list, to which its own counters then add themselves.
  PassWithStatistics(const PassWithStatistics &other) : OperationPass<Op>(other) {}
};

/// The totals of each pass's statistics, over all functions and all its places in a pipeline.
class PassStatistics {
public:
  /// Gives the instrumentation that adds a pass manager's counts to these totals.
  std::unique_ptr<PassInstrumentation> createCollector();
  /// Lists the passes in the order in which they first ran, each with a line for each statistic.
  void print(raw_ostream &os) const;

private:
  struct Total {
    StringRef description;
    uint64_t count = 0;
  };

  void collect(Pass *pass);

  std::mutex mutex;
  /// By the pass's flag, and then by the statistic's name.
  llvm::MapVector<StringRef, llvm::MapVector<StringRef, Total>> totals;
};

} // namespace dropforge

#endif
