// The extension dropforge._compiler, which links the compiler's library and the readers of arrays.

#include "python/CompilerBindings.h"

#include "lib/Support/Arrays/ArrayFiles.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace dropforge::python {
namespace {

/// Returns the name, the element type, the shape and the bytes of each array in a file.
nb::list readArrayFile(const nb::bytes &path) {
  NamedArrays arrays;
  try {
    arrays = readArrays(toString(path));
  } catch (const std::runtime_error &error) {
    raiseError(error.what(), "file-error");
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
  CompileToFile *compile = dropforge::compile;
  extension.attr("COMPILE") = nb::capsule(reinterpret_cast<void *>(compile));
  extension.def("read_arrays", &readArrayFile);
  extension.def("printable",
                [](nb::handle name) { return dropforge::text::printable(toName(name)); });
  extension.def("quote", [](nb::handle name) { return dropforge::text::quote(toName(name)); });
}
