// The extension dropforge._cache, through which every compilation goes. It imports the compiler's
// extension only when there is something to compile, so that a hit never loads LLVM.

#include "lib/Cache/Cache.h"
#include "lib/Support/PendingFile.h"
#include "python/CompilerBindings.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace dropforge::python {
namespace {

ArrayValue toArray(nb::handle array) {
  return {nb::cast<std::string>(array.attr("dtype").attr("name")),
          nb::cast<std::vector<int64_t>>(array.attr("shape")), toString(array.attr("tobytes")())};
}

/// Sets one field from a value whose type `_request.py` has already checked.
template <OptionKind Kind, typename Field>
void setField(const OptionInfo &info, Field &field, nb::handle value) {
  if constexpr (Kind == OptionKind::Choice) {
    if (auto word = nb::cast<std::string>(value); !setChoice(info, field, word))
      raiseError(std::string(info.name) + " must be one of " + text::join(info.getChoices(), ", ") +
                     ", but is " + text::quote(word),
                 "invalid-option");
  } else if constexpr (Kind == OptionKind::Path) {
    field = toString(value);
  } else if constexpr (Kind == OptionKind::Array) {
    field = toArray(value);
  } else if constexpr (Kind == OptionKind::Arrays) {
    for (auto [name, array] : nb::cast<nb::dict>(value))
      field[nb::cast<std::string>(name)] = toArray(array);
  } else {
    field = nb::cast<Field>(value);
  }
}

/// A `dropforge.Diagnostic`.
nb::object toDiagnostic(const Message &message) {
  constexpr std::array severities = {"error", "warning", "remark"};
  return getDiagnosticsClass("Diagnostic")(
      severities[message.severity], getCodeName(message.code), decode(message.text),
      message.node.empty() ? nb::none() : nb::object(decode(message.node)),
      toPython(message.fixes));
}

CompileOptions toOptions(const nb::dict &keywords) {
  CompileOptions options;
  forEachOption(options, [&]<OptionKind Kind>(const OptionInfo &info, auto &field) {
    if (keywords.contains(info.name) && !keywords[info.name].is_none())
      setField<Kind>(info, field, keywords[info.name]);
  });
  return options;
}

/// Loads the compiler, and writes to the path-like `output`. It is called without the GIL.
cache::Compiled runCompiler(const Source &source, nb::handle output, const CompileOptions &options,
                            const Hooks &hooks) {
  nb::gil_scoped_acquire acquire;
  auto capsule = nb::cast<nb::capsule>(nb::module_::import_("dropforge._compiler").attr("COMPILE"));
  auto *compile = reinterpret_cast<CompileToFile *>(capsule.data());
  std::string path = toString(nb::module_::import_("os").attr("fsencode")(output));
  nb::gil_scoped_release release;
  return {compile(source, path, options, hooks, std::nullopt), path};
}

/// Returns the diagnostics, the report, the statistics, the header, and after a hit the entry.
/// `choice` is the folder and the `onlyIfNamed` of a `CacheOptions`.
nb::tuple fetchOrCompile(const nb::bytes &path, const std::optional<nb::bytes> &contents,
                         nb::handle output, const nb::dict &keywords,
                         const std::optional<std::pair<nb::bytes, bool>> &choice,
                         const nb::bytes &libraryFolder) {
  CompileOptions options = toOptions(keywords);
  Source source = {toString(path)};
  if (contents)
    source.contents = std::string_view(contents->c_str(), contents->size());
  std::optional<CacheOptions> cacheOptions;
  if (choice)
    cacheOptions = {.folder = toString(choice->first), .onlyIfNamed = choice->second};
  cache::Cache cache(cacheOptions, toString(libraryFolder));
  Hooks hooks;
  hooks.spellOption = spellAsKeyword;
  auto [result, entry] = [&] {
    nb::gil_scoped_release release;
    return cache.fetchOrCompile(source, options, hooks, [&](const Hooks &hooks) {
      return runCompiler(source, output, options, hooks);
    });
  }();
  nb::list diagnostics;
  for (const Message &message : result.messages)
    diagnostics.append(toDiagnostic(message));
  return nb::make_tuple(diagnostics, decode(result.report), decode(result.statistics),
                        decode(result.header), entry ? nb::cast(std::move(*entry)) : nb::none());
}

std::string getLoadPath(cache::Entry &entry) {
  try {
    return entry.getLoadPath();
  } catch (const std::system_error &error) {
    raiseError(error.what(), "out-of-resources");
  }
}

void saveEntry(const cache::Entry &entry, const nb::bytes &path) {
  try {
    PendingFile file(toString(path));
    file.finish(/*isComplete=*/entry.copyPayload(file.getPath()));
    file.commit();
  } catch (const std::system_error &error) {
    raiseError(error.what(), "file-failed");
  }
}

} // namespace
} // namespace dropforge::python

NB_MODULE(_cache, extension) {
  using namespace dropforge::python;
  nb::class_<dropforge::cache::Entry>(extension, "Entry")
      .def("get_load_path", &getLoadPath)
      .def("save", &saveEntry);
  extension.def("compile", &fetchOrCompile, nb::arg("path"), nb::arg("contents").none(),
                nb::arg("output"), nb::arg("options"), nb::arg("cache").none(),
                nb::arg("library_folder"));
}
