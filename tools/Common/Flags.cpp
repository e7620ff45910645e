#include "tools/Common/Flags.h"

#include "lib/Support/Text.h"

namespace dropforge {

std::string getFlag(const OptionInfo &info) {
  std::string name = info.name;
  std::ranges::replace(name, '_', '-');
  if (info.isMap() && name.ends_with('s'))
    name.pop_back();
  return (info.isOnByDefault() ? "--no-" : "--") + name;
}

std::string describeValue(const OptionInfo &info) {
  return info.kind == OptionKind::Choice ? text::join(info.getChoices(), "|")
                                         : std::string(info.value);
}

std::string spellAsFlag(const OptionSetting &setting) {
  const OptionInfo &info = getOptionInfo(setting.option);
  std::vector<std::string> uses;
  for (const std::string &value : setting.values) {
    std::string &use = uses.emplace_back(getFlag(info));
    if (info.isMap())
      use.append(" ").append(text::printable(value)).append(info.value, info.value.find('='));
    else if (info.kind == OptionKind::Globs)
      use.append(" ").append(text::quote(value));
    else
      use.append("=").append(text::printable(value));
  }
  return uses.empty() ? getFlag(info) : text::join(uses, " ");
}

} // namespace dropforge
