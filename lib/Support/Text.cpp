#include "lib/Support/Text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <vector>

namespace dropforge::text {
namespace {

constexpr size_t longestName = 256;

/// Whether `code` is a control character, a line separator, or a bidirectional override.
bool controlsTerminal(char32_t code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

/// The length in bytes of the first character, or 0 unless that is valid UTF-8 and safe to show.
size_t measureCharacter(std::string_view bytes) {
  constexpr std::array<char32_t, 5> lowestCode = {0, 0, 0x80, 0x800, 0x10000};
  size_t ones = std::countl_one(uint8_t(bytes[0])), length = std::max<size_t>(ones, 1);
  if (ones == 1 || ones > 4 || length > bytes.size())
    return 0;
  char32_t code = uint8_t(bytes[0]) & (0x7f >> ones);
  for (uint8_t byte : bytes.substr(1, length - 1)) {
    if (byte >> 6 != 2)
      return 0;
    code = code << 6 | (byte & 0x3f);
  }
  bool isValid = code >= lowestCode[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  return isValid && !controlsTerminal(code) ? length : 0;
}

/// The edit distance, ignoring case. An insertion, a deletion, a substitution and a swap of two
/// neighbours each count as one edit (the optimal string alignment distance).
size_t countEdits(std::string_view from, std::string_view to) {
  auto isSame = [&](size_t row, size_t column) {
    return std::tolower(uint8_t(from[row - 1])) == std::tolower(uint8_t(to[column - 1]));
  };
  std::vector<size_t> older(to.size() + 1), old(older), current(older);
  std::iota(current.begin(), current.end(), 0);
  for (size_t row = 1; row <= from.size(); ++row) {
    older.swap(old);
    old.swap(current);
    current[0] = row;
    for (size_t column = 1; column <= to.size(); ++column) {
      current[column] = std::min(
          {old[column] + 1, current[column - 1] + 1, old[column - 1] + !isSame(row, column)});
      if (row > 1 && column > 1 && isSame(row, column - 1) && isSame(row - 1, column))
        current[column] = std::min(current[column], older[column - 2] + 1);
    }
  }
  return current.back();
}

} // namespace

std::string printable(std::string_view name) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string result;
  while (!name.empty()) {
    size_t length = measureCharacter(name);
    if (length > 0)
      result += name.substr(0, length);
    else
      result += {'\\', 'x', digits[uint8_t(name[0]) / 16], digits[uint8_t(name[0]) % 16]};
    name.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string quote(std::string_view name) {
  return "'" + printable(name.substr(0, longestName)) + (name.size() > longestName ? "...'" : "'");
}

std::string join(std::span<const std::string> parts, std::string_view separator) {
  std::string result;
  for (const std::string &part : parts)
    result.append(&part == parts.data() ? "" : separator).append(part);
  return result;
}

std::string list(std::span<const std::string> names, size_t mostListed) {
  std::string result;
  for (const std::string &name : names.first(std::min(names.size(), mostListed)))
    result += (result.empty() ? "" : ", ") + quote(name);
  if (names.size() > mostListed)
    result += " and " + std::to_string(names.size() - mostListed) + " more";
  return names.empty() ? "none" : result;
}

std::string suggest(std::string_view name, std::span<const std::string> known) {
  constexpr size_t shortestStem = 4;
  const std::string *best = nullptr;
  size_t fewest = SIZE_MAX;
  for (const std::string &other : known) {
    if (std::max(name.size(), other.size()) > longestName)
      continue;
    size_t edits = countEdits(name, other), shorter = std::min(name.size(), other.size());
    // A name is close if one is a prefix of the other, or if at most a third of it differs.
    bool isStem = shorter >= shortestStem && (other.starts_with(name) || name.starts_with(other));
    if (edits < fewest && (isStem || 3 * edits <= std::max(name.size(), other.size()))) {
      best = &other;
      fewest = edits;
    }
  }
  return best ? " (did you mean " + quote(*best) + "?)" : "";
}

std::string describeUnknown(std::string_view kind, std::string_view name,
                            std::span<const std::string> known) {
  return "no " + std::string(kind) + " named " + quote(name) + suggest(name, known) + "; it has " +
         list(known);
}

} // namespace dropforge::text
