// The runtime's C API, as the commands use it.

#ifndef DROPFORGE_TOOLS_COMMON_RUNTIME_H
#define DROPFORGE_TOOLS_COMMON_RUNTIME_H

#include "dropforge/runtime.h"
#include "lib/Support/Arrays/Elements.h"

#include <memory>
#include <stdexcept>
#include <string>

namespace dropforge {

struct RuntimeFailure : std::runtime_error {
  RuntimeFailure(DfStatus status, const DfError &error)
      : runtime_error(error.message), status(status) {}
  DfStatus status;
};

/// Calls a function of the C API whose last parameter is the error, and throws if it fails.
template <typename Function, typename... Arguments>
void call(Function *function, Arguments... arguments) {
  DfError error;
  if (DfStatus status = function(arguments..., &error); status != DF_OK)
    throw RuntimeFailure(status, error);
}

template <typename Object>
using Handle = std::unique_ptr<Object, void (*)(Object *)>;

template <typename Object, typename Function, typename... Arguments>
Handle<Object> create(Function *function, void (*release)(Object *), Arguments... arguments) {
  Object *object = nullptr;
  call(function, arguments..., &object);
  return {object, release};
}

inline DfElementType findElementType(const std::string &name) {
  if (const Element *element = findElement(name))
    return element->type;
  throw std::runtime_error("the element type " + name + " is not supported");
}

/// The types of 8 bits or less that NumPy lacks.
inline bool isNarrow(DfElementType type) { return type >= DF_FLOAT8_E4M3FN; }

} // namespace dropforge

#endif
