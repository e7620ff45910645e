// The options of Options.def as data, from which each front end builds its own way to set them.

#ifndef DROPFORGE_LIB_SUPPORT_OPTIONTABLE_H
#define DROPFORGE_LIB_SUPPORT_OPTIONTABLE_H

#include "dropforge/Diagnostics.h"
#include "dropforge/Options.h"

#include <algorithm>
#include <string_view>

namespace dropforge {

/// What an option's value is, which decides how each front end reads it.
enum class OptionKind : uint8_t {
  Switch,  ///< On or off.
  Choice,  ///< One of a few words. A word such as "output:NAME" accepts any NAME.
  Text,    ///< Any string.
  Path,    ///< The path of a file whose contents the compiler reads.
  Integer, ///< A signed number.
  Real,    ///< A floating-point number.
  Array,   ///< An array, or the path of a file that holds one.
  Globs,   ///< A list of patterns for names.
  Sizes,   ///< A map from names to sizes.
  Shapes,  ///< A map from names to shapes.
  Arrays,  ///< A map from names to arrays.
  Reals,   ///< A map from names to floating-point numbers.
  Names,   ///< A map from names to other names.
};

/// One row of Options.def, which describes the columns.
struct OptionInfo {
  constexpr bool isMap() const { return kind >= OptionKind::Sizes; }
  constexpr bool isOnByDefault() const { return initial == "true"; }

  /// The words of a Choice, in order. A value that cannot be written has an empty word.
  std::vector<std::string> getWords() const {
    std::vector<std::string> words(1);
    for (char c : value)
      if (c == '|')
        words.emplace_back();
      else
        words.back() += c;
    return words;
  }

  /// The words of a Choice that a user can write.
  std::vector<std::string> getChoices() const {
    std::vector<std::string> words = getWords();
    std::erase(words, "");
    return words;
  }

  OptionId id;
  OptionKind kind;
  const char *field;
  std::string_view initial; ///< The default, as C++ source.
  const char *name, *group;
  std::string_view value;
  const char *help;
};

inline constexpr std::array optionTable = {
#define DF_OPTION(kind, Type, field, initial, ...)                                                 \
  OptionInfo{OptionId::field, OptionKind::kind, #field, #initial, __VA_ARGS__},
#include "dropforge/Options.def"
};

constexpr const OptionInfo &getOptionInfo(OptionId option) { return optionTable[size_t(option)]; }

/// Null if no option has that name.
inline const OptionInfo *findOption(std::string_view name) {
  const auto *found = std::ranges::find(optionTable, name, &OptionInfo::name);
  return found == optionTable.end() ? nullptr : found;
}

/// Calls `visit.operator()<kind>(info, field)` for each field of `options`.
void forEachOption(auto &options, auto visit) {
#define DF_OPTION(kind, Type, field, ...)                                                          \
  visit.template operator()<OptionKind::kind>(getOptionInfo(OptionId::field), options.field);
#include "dropforge/Options.def"
}

/// Sets the field of a Choice from a user's `word`. Returns false if that is none of its words.
template <typename Field>
bool setChoice(const OptionInfo &info, Field &field, const std::string &word) {
  std::vector<std::string> words = info.getWords();
  auto found = std::ranges::find_if(words, [&](const std::string &own) {
    size_t colon = own.find(':');
    return colon == std::string::npos ? own == word : word.starts_with(own.substr(0, colon + 1));
  });
  if (word.empty() || found == words.end())
    return false;
  if constexpr (std::is_same_v<Field, std::string>)
    field = word;
  else
    field = Field(found - words.begin());
  return true;
}

} // namespace dropforge

#endif
