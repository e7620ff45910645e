#include "tools/Train/Groups.h"

#include "lib/Support/Text.h"
#include "tools/Common/CommandLine.h"
#include "tools/Common/Runtime.h"

namespace dropforge {

/// The key has the group's first pattern, so that it does not outlast the group's replacement.
static std::string getPeakKey(size_t index, const DfParameterGroup &group) {
  return "peak_lr." + toText(index) + "." + group.patterns[0];
}

/// Calls `visit` with the index, the note's key and the rate of each group that has its own.
static void forEachOwnRate(const DfTrainer *trainer, auto visit) {
  for (size_t index = 0; const DfParameterGroup *group = df_trainer_group(trainer, index); ++index)
    for (auto [name, value] : std::span(group->hyperparameters, group->hyperparameter_count))
      if (name == std::string_view("lr"))
        visit(index, getPeakKey(index, *group), value);
}

GroupOption::GroupOption(const std::string &text) {
  auto refuse = [&] {
    throw CLI::ValidationError(
        "--group", "expected GLOB:NAME=X, such as '*.bias:lr=1e-4,weight_decay=0', but found " +
                       text::quote(text));
  };
  // A name may have colons of its own, as in "onnx::MatMul_12".
  size_t colon = text.rfind(':');
  if (colon == std::string::npos)
    refuse();
  pattern = text.substr(0, colon);
  for (const std::string &setting : CLI::detail::split(text.substr(colon + 1), ',')) {
    size_t equals = setting.find('=');
    if (equals == std::string::npos)
      refuse();
    std::string name = CLI::detail::trim_copy(setting.substr(0, equals));
    std::ranges::replace(name, '-', '_');
    hyperparameters.emplace_back(name, parseReal("--group", setting.substr(equals + 1)));
  }
}

void setGroups(DfTrainer *trainer, std::span<const GroupOption> groups) {
  std::vector<const char *> patterns(groups.size());
  std::vector<DfParameterGroup> views(groups.size());
  for (size_t index = 0; index < groups.size(); ++index) {
    patterns[index] = groups[index].pattern.c_str();
    views[index] = {&patterns[index], 1, nullptr, 0};
  }
  call(df_trainer_set_groups, trainer, views.data(), views.size());
  for (size_t index = 0; index < groups.size(); ++index)
    for (const auto &[name, value] : groups[index].hyperparameters)
      call(df_trainer_set_group_hyperparameter, trainer, index, name.c_str(), value);
  forEachOwnRate(trainer, [&](size_t, const std::string &key, double rate) {
    call(df_trainer_set_note, trainer, key.c_str(), toText(rate).c_str());
  });
}

GroupSchedule::GroupSchedule(DfTrainer *trainer) : trainer(trainer) {
  // A checkpoint from Python or C has no such notes, and its rates are taken as the peaks.
  forEachOwnRate(trainer, [&](size_t index, const std::string &key, double rate) {
    const char *note = df_trainer_note(trainer, key.c_str());
    std::optional<double> peak = note ? fromText<double>(note) : rate;
    if (!peak)
      throw std::runtime_error("the checkpoint is damaged: its " + text::printable(key) +
                               " is not a number");
    peaks.emplace_back(index, *peak);
    call(df_trainer_set_note, trainer, key.c_str(), toText(*peak).c_str());
  });
}

void GroupSchedule::scale(double factor) const {
  for (auto [index, peak] : peaks)
    call(df_trainer_set_group_hyperparameter, trainer, index, "lr", peak * factor);
}

} // namespace dropforge
