#include "lib/Support/Glob.h"

#include "lib/Support/Text.h"

#include <algorithm>
#include <vector>

#include <fnmatch.h>

namespace dropforge::glob {
namespace {

/// The fewest insertions, deletions and substitutions after which `pattern` would match some part
/// of `name`, ignoring case. A swap of two neighbours counts as one edit.
size_t countEdits(std::string_view pattern, std::string_view name) {
  auto isSame = [&](size_t row, size_t column) {
    return pattern[row - 1] == '?' ||
           std::tolower(uint8_t(pattern[row - 1])) == std::tolower(uint8_t(name[column - 1]));
  };
  // The first row is all zeros, since the match may start anywhere.
  std::vector<size_t> older(name.size() + 1), old(older), current(older);
  for (size_t row = 1; row <= pattern.size(); ++row) {
    older.swap(old);
    old.swap(current);
    bool isStar = pattern[row - 1] == '*';
    current[0] = old[0] + !isStar;
    for (size_t column = 1; column <= name.size(); ++column) {
      current[column] = isStar ? std::min(old[column], current[column - 1])
                               : std::min({old[column] + 1, current[column - 1] + 1,
                                           old[column - 1] + !isSame(row, column)});
      if (row > 1 && column > 1 && isSame(row, column - 1) && isSame(row - 1, column))
        current[column] = std::min(current[column], older[column - 2] + 1);
    }
  }
  return std::ranges::min(current);
}

/// The `names` that need the fewest edits, unless even those differ in over a third of the pattern.
std::vector<std::string> findNearNames(std::string_view pattern,
                                       std::span<const std::string> names) {
  constexpr size_t longestCompared = 512;
  pattern = pattern.substr(0, longestCompared);
  size_t fewest = (pattern.size() - std::ranges::count(pattern, '*')) / 3;
  std::vector<std::string> nearest;
  for (const std::string &name : names) {
    size_t edits = countEdits(pattern, std::string_view(name).substr(0, longestCompared));
    if (edits < fewest)
      nearest.clear();
    fewest = std::min(fewest, edits);
    if (edits == fewest)
      nearest.push_back(name);
  }
  return nearest;
}

} // namespace

bool matches(std::string_view pattern, std::string_view name) {
  return pattern == name ||
         fnmatch(std::string(pattern).c_str(), std::string(name).c_str(), 0) == 0;
}

bool matchesAny(std::span<const std::string> patterns, std::string_view name) {
  return std::ranges::any_of(patterns, [&](const std::string &own) { return matches(own, name); });
}

std::string describeNoMatch(std::string_view pattern, std::string_view kind,
                            std::span<const std::string> names) {
  constexpr size_t mostListed = 5;
  std::string message = "matches no " + std::string(kind);
  std::vector<std::string> near = findNearNames(pattern, names);
  if (near.empty())
    return message + "; the model has " + text::list(names, mostListed);
  message += "; near names are " + text::list(near, mostListed);
  std::string wider = (pattern.starts_with('*') ? "" : "*") + std::string(pattern) +
                      (pattern.ends_with('*') ? "" : "*");
  if (!pattern.empty() && matches(wider, near.front()))
    message += "; a pattern must match a whole name, as " + text::quote(wider) + " would";
  return message;
}

} // namespace dropforge::glob
