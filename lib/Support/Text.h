// Puts names from a user's file into messages, safely, and suggests corrections for typos.

#ifndef DROPFORGE_LIB_SUPPORT_TEXT_H
#define DROPFORGE_LIB_SUPPORT_TEXT_H

#include <span>
#include <string>
#include <string_view>

namespace dropforge::text {

/// Makes `name` one line of valid UTF-8 that cannot control a terminal, by escaping all other bytes
/// as in `\x1b`.
std::string printable(std::string_view name);
/// The printable form of `name` in quotes, cut short if it would fill a screen.
std::string quote(std::string_view name);

std::string join(std::span<const std::string> parts, std::string_view separator);
/// The first few of the `names`, in quotes, or "none".
std::string list(std::span<const std::string> names, size_t mostListed = 12);
/// " (did you mean 'x'?)" if one of the `known` names is close to `name`, or else empty.
std::string suggest(std::string_view name, std::span<const std::string> known);
/// For example, "no input named 'imag' (did you mean 'image'?); it has 'image', 'mask'"
std::string describeUnknown(std::string_view kind, std::string_view name,
                            std::span<const std::string> known);

} // namespace dropforge::text

#endif
