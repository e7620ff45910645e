// write-options: prints the files that are generated from Options.def. It is not installed.
//
//   write-options docs      docs/options.md
//   write-options python    python/dropforge/_options.py

#include "tools/Common/Flags.h"

#include <iostream>

namespace dropforge {
namespace {

/// The headings of the options, in the order of their first use.
std::vector<std::string_view> listGroups() {
  std::vector<std::string_view> groups;
  for (const OptionInfo &info : optionTable)
    if (std::ranges::count(groups, info.group) == 0)
      groups.emplace_back(info.group);
  return groups;
}

/// Puts a backslash before each of the `special` characters.
std::string escape(std::string_view text, std::string_view special) {
  std::string escaped;
  for (char c : text)
    escaped += special.find(c) == std::string_view::npos ? std::string{c} : std::string{'\\', c};
  return escaped;
}

void writeDocsRow(const OptionInfo &info) {
  std::string flag = getFlag(info), keyword = info.name;
  if (info.kind == OptionKind::Switch)
    keyword += info.isOnByDefault() ? "=False" : "=True";
  else
    flag += (info.kind == OptionKind::Choice ? "=" : " ") + describeValue(info);
  std::cout << "| `" << escape(flag, "|") << "` | `" << keyword << "` | `" << info.field << "` | "
            << info.help << " |\n";
}

void writeDocs() {
  std::cout << R"(<!-- Generated from include/dropforge/Options.def; do not edit. -->
# The compiler's options

Each option is a flag of [`dropforge-compile`](command-line.md#dropforge-compile), a keyword of
[`dropforge.compile`](python.md#compiling) and a field of [`CompileOptions`](compiler-api.md).

A flag that takes a `GLOB` or a `NAME=VALUE` pair can be repeated. In Python and C++, the first kind
is a list and the second a map, as in `freeze=["stem.*"]` and `shapes={"image": [1, 3, 224, 224]}`.
)";
  for (std::string_view group : listGroups()) {
    std::cout << "\n## " << group << "\n\n| Flag | Python | C++ | Meaning |\n|---|---|---|---|\n";
    for (const OptionInfo &info : optionTable)
      if (info.group == group)
        writeDocsRow(info);
  }
}

struct PythonKind {
  const char *name; ///< As `_request.py` knows it.
  const char *type;
};

PythonKind getPythonKind(OptionKind kind) {
  constexpr auto kinds = std::to_array<PythonKind>({
      {"switch", "bool"},
      {"choice", "str | None"},
      {"text", "str | None"},
      {"path", "str | os.PathLike[str] | None"},
      {"integer", "int | None"},
      {"real", "float | None"},
      {"array", "Array | str | os.PathLike[str] | None"},
      {"globs", "str | Iterable[str] | None"},
      {"sizes", "Mapping[str, int] | None"},
      {"shapes", "Mapping[str, Sequence[int]] | None"},
      {"arrays", "Mapping[str, Array] | None"},
      {"reals", "Mapping[str, float] | None"},
      {"names", "Mapping[str, str] | None"},
  });
  static_assert(kinds.size() == size_t(OptionKind::Names) + 1);
  return kinds[size_t(kind)];
}

/// The default in Python's syntax: a bool for a switch, the word of an enum's value, or else None.
template <OptionKind Kind, typename Field>
std::string spellDefault(const OptionInfo &info, const Field &field) {
  if constexpr (Kind == OptionKind::Switch)
    return field ? "True" : "False";
  if constexpr (std::is_enum_v<Field>)
    if (std::string word = info.getWords()[size_t(field)]; !word.empty())
      return '"' + word + '"';
  return "None";
}

void writePython() {
  std::cout
      << R"py("""The compiler's options. Generated from include/dropforge/Options.def; do not edit."""
# ruff: noqa: E501

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

from ._values import Array


class Option(NamedTuple):
    kind: str
    default: bool | str | None
    choices: str
    help: str


class OptionKeywords(TypedDict, total=False):
)py";
  for (const OptionInfo &info : optionTable)
    std::cout << "    " << info.name << ": " << getPythonKind(info.kind).type << '\n';
  std::cout << "\n\nOPTIONS = {\n";
  CompileOptions defaults;
  forEachOption(defaults, []<OptionKind Kind>(const OptionInfo &info, const auto &field) {
    std::cout << "    \"" << info.name << "\": Option(\"" << getPythonKind(Kind).name << "\", "
              << spellDefault<Kind>(info, field) << ", \""
              << (Kind == OptionKind::Choice ? describeValue(info) : "") << "\", \""
              << escape(info.help, "\"\\") << "\"),\n";
  });
  std::cout << "}  # fmt: skip\n";
}

} // namespace
} // namespace dropforge

int main(int argc, char **argv) {
  std::string_view what = argc == 2 ? argv[1] : "";
  if (what != "docs" && what != "python") {
    std::cerr << "usage: write-options docs|python\n";
    return 2;
  }
  what == "docs" ? dropforge::writeDocs() : dropforge::writePython();
  return std::cout.flush() ? 0 : 1;
}
