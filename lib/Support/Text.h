// A user's names in messages.

#ifndef DROPFORGE_LIB_SUPPORT_TEXT_H
#define DROPFORGE_LIB_SUPPORT_TEXT_H

#include <span>
#include <string>
#include <string_view>

namespace dropforge::text {

/// Valid UTF-8 on one line, which cannot steer a terminal: all else is escaped, as in `\x1b`.
std::string printable(std::string_view name);
/// The same in quotes, and cut short if it would fill a screen.
std::string quote(std::string_view name);

/// The first few of the `names`, in quotes, or "none".
std::string list(std::span<const std::string> names);
/// " (did you mean 'x'?)" if one of the `known` names is close to `name`, and else nothing.
std::string suggest(std::string_view name, std::span<const std::string> known);
/// "no input named 'imag' (did you mean 'image'?); it has 'image', 'mask'"
std::string describeUnknown(std::string_view kind, std::string_view name,
                            std::span<const std::string> known);

} // namespace dropforge::text

#endif
