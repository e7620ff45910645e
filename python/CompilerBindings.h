// What the extensions dropforge._cache and dropforge._compiler share.

#ifndef DROPFORGE_PYTHON_COMPILERBINDINGS_H
#define DROPFORGE_PYTHON_COMPILERBINDINGS_H

#include "dropforge/Compiler.h"
#include "python/Messages.h"

namespace dropforge::python {

/// The type of `dropforge::compile`, which the capsule `_compiler.COMPILE` points to.
using CompileToFile = CompileResult(const Source &, const std::string &, const CompileOptions &,
                                    const Hooks &, const std::optional<CacheOptions> &);

inline std::string toString(nb::handle object) {
  auto bytes = nb::cast<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

[[noreturn]] inline void raiseError(const std::string &message, const char *code) {
  nb::object error = getDiagnosticsClass("Error");
  PyErr_SetObject(error.ptr(), error(decode(message), code).ptr());
  throw nb::python_error();
}

} // namespace dropforge::python

#endif
