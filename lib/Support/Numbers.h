// Converts numbers to text and back, exactly and independently of the locale.

#ifndef DROPFORGE_LIB_SUPPORT_NUMBERS_H
#define DROPFORGE_LIB_SUPPORT_NUMBERS_H

#include <array>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace dropforge {

template <typename Number>
std::string toText(Number number) {
  std::array<char, 32> text = {};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

/// Returns nothing unless the whole `text` is one number that fits the type.
template <typename Number>
std::optional<Number> fromText(std::string_view text) {
  Number number = 0;
  auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number)
                                                                  : std::nullopt;
}

} // namespace dropforge

#endif
