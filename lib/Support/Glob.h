// Matches names against a user's patterns, and explains a pattern that matches nothing.

#ifndef DROPFORGE_LIB_SUPPORT_GLOB_H
#define DROPFORGE_LIB_SUPPORT_GLOB_H

#include <span>
#include <string>
#include <string_view>

namespace dropforge::glob {

/// Whether `pattern` matches all of `name`, with the shell's `*`, `?` and `[...]`. A name always
/// matches itself, even if it contains those characters.
bool matches(std::string_view pattern, std::string_view name);
bool matchesAny(std::span<const std::string> patterns, std::string_view name);

/// The rest of a sentence whose subject is a `pattern` that matches none of the `names`. For
/// example, "matches no parameter; near names are 'fc1.bias', 'fc2.bias'". If no name is near, it
/// lists the first few.
std::string describeNoMatch(std::string_view pattern, std::string_view kind,
                            std::span<const std::string> names);

} // namespace dropforge::glob

#endif
