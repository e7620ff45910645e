// Parameter groups: sets of parameters with hyperparameters of their own.

#ifndef DROPFORGE_RUNTIME_TRAINING_PARAMETERGROUPS_H
#define DROPFORGE_RUNTIME_TRAINING_PARAMETERGROUPS_H

#include "dropforge/runtime.h"
#include "runtime/Training/Hyperparameters.h"

#include <span>
#include <string>

namespace dropforge::runtime {

/// A group as its user gives it, before any check.
struct GroupRequest {
  std::vector<std::string> patterns;
  std::vector<std::pair<std::string, double>> hyperparameters;
};

/// Groups are numbered from 0. The number after the last stands for the parameters that are in no
/// group. Each method's `defaults` are the trainer's hyperparameters.
class ParameterGroups {
public:
  /// Fails for a pattern that matches no parameter, or a hyperparameter that `set` refuses.
  ParameterGroups(std::span<const GroupRequest> requests, std::span<const DfVariableSpec> variables,
                  const Hyperparameters &defaults);
  // A copy's views would point into the original.
  ParameterGroups(ParameterGroups &&) = default;
  ParameterGroups &operator=(ParameterGroups &&) = default;

  size_t getCount() const { return groups.size(); }
  const DfParameterGroup &getView(size_t group) const { return groups[group].view; }
  /// The first group that matches the variable.
  size_t getGroupOf(size_t variable) const { return owners[variable]; }

  /// The group's own value, or else the default.
  double get(size_t group, std::string_view name, const Hyperparameters &defaults) const;
  void set(size_t group, std::string_view name, double value, const Hyperparameters &defaults);

  /// Appends a line for each pattern and each value, for the ranks to compare.
  void appendClaims(std::string &claims) const;

private:
  struct Group {
    std::vector<std::string> patterns;
    std::vector<const char *> patternViews;
    std::vector<DfHyperparameter> values; ///< Sorted by name.
    DfParameterGroup view;
  };

  std::vector<Group> groups;
  std::vector<size_t> owners;
};

} // namespace dropforge::runtime

#endif
