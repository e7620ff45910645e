#include "runtime/Training/ParameterGroups.h"

#include "lib/Support/Glob.h"
#include "lib/Support/Numbers.h"
#include "runtime/Failure.h"

#include <algorithm>

namespace dropforge::runtime {

static std::string_view getName(const DfHyperparameter &value) { return value.name; }

static void checkPatterns(std::span<const std::string> patterns,
                          std::span<const DfVariableSpec> variables) {
  if (patterns.empty())
    fail(DF_INVALID_ARGUMENT, "a parameter group needs at least one pattern");
  std::vector<std::string> parameters;
  for (const DfVariableSpec &variable : variables)
    if (variable.is_parameter)
      parameters.emplace_back(variable.tensor.name);
  for (const std::string &pattern : patterns)
    if (std::ranges::none_of(parameters, [&](auto &name) { return glob::matches(pattern, name); }))
      fail(DF_INVALID_ARGUMENT, "the group's pattern ", quote(pattern), " ",
           glob::describeNoMatch(pattern, "trained parameter", parameters));
}

ParameterGroups::ParameterGroups(std::span<const GroupRequest> requests,
                                 std::span<const DfVariableSpec> variables,
                                 const Hyperparameters &defaults)
    : groups(requests.size()) {
  for (size_t index = 0; index < groups.size(); ++index) {
    Group &group = groups[index];
    group.patterns = requests[index].patterns;
    checkPatterns(group.patterns, variables);
    for (const std::string &pattern : group.patterns)
      group.patternViews.push_back(pattern.c_str());
    group.view = {group.patternViews.data(), group.patternViews.size(), nullptr, 0};
    for (const auto &[name, value] : requests[index].hyperparameters)
      set(index, name, value, defaults);
  }
  for (const DfVariableSpec &variable : variables) {
    auto matches = [&](const Group &group) {
      return glob::matchesAny(group.patterns, variable.tensor.name);
    };
    owners.push_back(std::ranges::find_if(groups, matches) - groups.begin());
  }
}

double ParameterGroups::get(size_t group, std::string_view name,
                            const Hyperparameters &defaults) const {
  if (group < groups.size())
    for (const DfHyperparameter &own : groups[group].values)
      if (own.name == name)
        return own.value;
  return defaults.get(name);
}

void ParameterGroups::set(size_t group, std::string_view name, double value,
                          const Hyperparameters &defaults) {
  if (group >= groups.size())
    fail(DF_INVALID_ARGUMENT, "there is no group ", group, ", since the trainer has ",
         groups.size());
  if (name == "max_grad_norm")
    fail(DF_INVALID_ARGUMENT, "a group cannot have its own max_grad_norm, which limits the norm of "
                              "all gradients together");
  if (isOfLossScaling(name))
    fail(DF_INVALID_ARGUMENT, "a group cannot have its own ", name, ", since there is one loss");
  const char *lastingName = defaults.check(name, value);
  std::vector<DfHyperparameter> &values = groups[group].values;
  auto place = std::ranges::lower_bound(values, name, {}, getName);
  if (place != values.end() && place->name == name)
    place->value = value;
  else
    values.insert(place, {lastingName, value});
  groups[group].view.hyperparameters = values.data();
  groups[group].view.hyperparameter_count = values.size();
}

void ParameterGroups::appendClaims(std::string &claims) const {
  claims += "\nhas " + toText(groups.size()) + " parameter groups";
  for (size_t index = 0; const Group &group : groups) {
    claims += "\nhas the group " + toText(index++) + " with";
    for (const std::string &pattern : group.patterns)
      claims += " '" + printable(pattern) + "'";
    for (auto [name, value] : group.values)
      claims.append(", ").append(name).append(" = ").append(toText(value));
  }
}

} // namespace dropforge::runtime
