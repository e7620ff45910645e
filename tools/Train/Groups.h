// The parameter groups of `--group`, and their part in the learning rate's schedule.

#ifndef DROPFORGE_TOOLS_TRAIN_GROUPS_H
#define DROPFORGE_TOOLS_TRAIN_GROUPS_H

#include "dropforge/runtime.h"

#include <span>
#include <string>
#include <vector>

namespace dropforge {

struct GroupOption {
  /// Parses `GLOB:NAME=X,NAME=X`, or throws a usage error.
  explicit GroupOption(const std::string &text);

  std::string pattern;
  std::vector<std::pair<std::string, double>> hyperparameters;
};

/// Replaces the trainer's groups.
void setGroups(DfTrainer *trainer, std::span<const GroupOption> groups);

/// Scales the learning rate of each group that has its own. The trainer holds the scaled rates, so
/// its notes keep the peak ones for a resumed run.
class GroupSchedule {
public:
  explicit GroupSchedule(DfTrainer *trainer);

  /// Sets each group's learning rate to `factor` times its peak.
  void scale(double factor) const;

private:
  DfTrainer *trainer;
  std::vector<std::pair<size_t, double>> peaks; ///< A group's index, and its peak learning rate.
};

} // namespace dropforge

#endif
