// The extension dropforge._compiler, which wraps the compiler's C++ API.

#include "dropforge/Compiler.h"
#include "lib/Support/Arrays/ArrayFiles.h"
#include "python/Messages.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace dropforge::python {
namespace {

std::string toString(nb::handle object) {
  auto bytes = nb::cast<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

ArrayValue toArray(nb::handle array) {
  return {nb::cast<std::string>(array.attr("dtype").attr("name")),
          nb::cast<std::vector<int64_t>>(array.attr("shape")), toString(array.attr("tobytes")())};
}

[[noreturn]] void raiseError(const std::string &message, DiagnosticCode code) {
  nb::object error = getDiagnosticsClass("Error");
  PyErr_SetObject(error.ptr(), error(decode(message), getCodeName(code)).ptr());
  throw nb::python_error();
}

/// Sets one field from a value whose type `_request.py` has already checked.
template <OptionKind Kind, typename Field>
void setField(const OptionInfo &info, Field &field, nb::handle value) {
  if constexpr (Kind == OptionKind::Choice) {
    if (auto word = nb::cast<std::string>(value); !setChoice(info, field, word))
      raiseError(std::string(info.name) + " must be one of " + text::join(info.getChoices(), ", ") +
                     ", but is " + text::quote(word),
                 DiagnosticCode::InvalidOption);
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

/// Returns the diagnostics, the report, the statistics and the files of external weights.
nb::tuple compileToFile(const nb::bytes &path, const std::optional<nb::bytes> &contents,
                        const nb::bytes &outputPath, const nb::dict &keywords) {
  CompileOptions options;
  forEachOption(options, [&]<OptionKind Kind>(const OptionInfo &info, auto &field) {
    if (keywords.contains(info.name) && !keywords[info.name].is_none())
      setField<Kind>(info, field, keywords[info.name]);
  });
  Source source = {toString(path)};
  if (contents)
    source.contents = std::string_view(contents->c_str(), contents->size());
  std::string output = toString(outputPath);
  Hooks hooks;
  hooks.spellOption = spellAsKeyword;
  CompileResult result;
  {
    nb::gil_scoped_release release;
    result = compile(source, output, options, hooks);
  }
  nb::list diagnostics, files;
  for (const Message &message : result.messages)
    diagnostics.append(toDiagnostic(message));
  for (const std::string &name : result.externalFiles)
    files.append(nb::bytes(name.data(), name.size()));
  return nb::make_tuple(diagnostics, decode(result.report), decode(result.statistics), files);
}

/// Returns the name, the element type, the shape and the bytes of each array in a file.
nb::list readArrayFile(const nb::bytes &path) {
  NamedArrays arrays;
  try {
    arrays = readArrays(toString(path));
  } catch (const std::runtime_error &error) {
    raiseError(error.what(), DiagnosticCode::FileError);
  }
  nb::list result;
  for (const auto &[name, array] : arrays)
    result.append(nb::make_tuple(decode(name), array.elementType, array.shape,
                                 nb::bytes(array.bytes.data(), array.bytes.size())));
  return result;
}

/// Protobuf gives Python a name as bytes if it is not valid UTF-8.
std::string toName(nb::handle name) {
  return nb::isinstance<nb::bytes>(name) ? toString(name) : nb::cast<std::string>(name);
}

} // namespace
} // namespace dropforge::python

NB_MODULE(_compiler, extension) {
  using namespace dropforge::python;
  extension.def("compile", &compileToFile, nb::arg("path"), nb::arg("contents").none(),
                nb::arg("output"), nb::arg("options"));
  extension.def("read_arrays", &readArrayFile);
  extension.def("printable",
                [](nb::handle name) { return dropforge::text::printable(toName(name)); });
  extension.def("quote", [](nb::handle name) { return dropforge::text::quote(toName(name)); });
}
