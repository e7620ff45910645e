// How both extensions pass diagnostics to Python, with options spelled as keywords.

#ifndef DROPFORGE_PYTHON_MESSAGES_H
#define DROPFORGE_PYTHON_MESSAGES_H

#include "lib/Support/OptionTable.h"
#include "lib/Support/Text.h"

#include <nanobind/nanobind.h>

namespace dropforge::python {

namespace nb = nanobind;

/// Replaces any invalid UTF-8, which a model's names or a truncated message may hold.
inline nb::str decode(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), Py_ssize_t(text.size()), "replace"));
}

/// A setting as an argument of `compile`, such as "mode='training'" or "constants={'axes': ...}".
inline std::string spellAsKeyword(const OptionSetting &setting) {
  const OptionInfo &info = getOptionInfo(setting.option);
  std::string keyword = info.name + std::string("=");
  if (info.kind == OptionKind::Switch)
    return keyword + (info.isOnByDefault() ? "False" : "True");
  if (setting.values.empty())
    return keyword + "...";
  std::vector<std::string> items;
  items.reserve(setting.values.size());
  for (const std::string &value : setting.values)
    items.push_back(text::quote(value) + (info.isMap() ? ": ..." : ""));
  std::string list = text::join(items, ", ");
  if (info.isMap())
    return keyword + "{" + list + "}";
  return keyword + (info.kind == OptionKind::Globs ? "[" + list + "]" : list);
}

/// A class of the module `dropforge._diagnostics`.
inline nb::object getDiagnosticsClass(const char *name) {
  return nb::module_::import_("dropforge._diagnostics").attr(name);
}

/// A tuple of `dropforge.FixIt`.
inline nb::tuple toPython(std::span<const FixIt> fixes) {
  nb::list converted;
  for (const FixIt &fix : fixes) {
    nb::list values;
    for (const std::string &value : fix.values)
      values.append(decode(value));
    converted.append(getDiagnosticsClass("FixIt")(getOptionName(fix.option), nb::tuple(values)));
  }
  return nb::tuple(converted);
}

} // namespace dropforge::python

#endif
