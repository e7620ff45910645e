#include "dropforge/IR/PassStatistics.h"

namespace dropforge {

std::unique_ptr<PassInstrumentation> PassStatistics::createCollector() {
  struct Collector : PassInstrumentation {
    explicit Collector(PassStatistics &statistics) : statistics(statistics) {}
    void runAfterPass(Pass *pass, Operation *) override { statistics.collect(pass); }

    PassStatistics &statistics;
  };
  return std::make_unique<Collector>(*this);
}

void PassStatistics::collect(Pass *pass) {
  auto *list = dynamic_cast<PassStatistic::List *>(pass);
  if (!list)
    return;
  std::scoped_lock lock(mutex);
  for (PassStatistic *counter : list->counters) {
    Total &total = totals[pass->getArgument()][counter->name];
    total.description = counter->description;
    total.count += std::exchange(counter->count, 0);
  }
}

void PassStatistics::print(raw_ostream &os) const {
  for (const auto &[pass, statistics] : totals) {
    os << pass << '\n';
    for (const auto &[name, total] : statistics)
      os << formatv("{0,10} {1,-22} {2}\n", total.count, name, total.description);
  }
}

} // namespace dropforge
