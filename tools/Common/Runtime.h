// Wraps the runtime's C API in exceptions and smart pointers, for the commands.

#ifndef DROPFORGE_TOOLS_COMMON_RUNTIME_H
#define DROPFORGE_TOOLS_COMMON_RUNTIME_H

#include "dropforge/runtime.h"
#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/RuntimeFailure.h"
#include "tools/Common/Flags.h"

#include <memory>
#include <stdexcept>
#include <string>

namespace dropforge {

/// Calls a function of the C API whose last parameter is the error, and throws if it fails.
template <typename Function, typename... Arguments>
void call(Function *function, Arguments... arguments) {
  DfError error;
  if (DfStatus status = function(arguments..., &error); status != DF_OK)
    throw RuntimeFailure::fromLastCall(status, error, spellAsFlag);
}

/// Owns an object of the C API.
template <typename Object>
using Handle = std::unique_ptr<Object, void (*)(Object *)>;

/// Calls a function of the C API that returns a new object through its last parameter but one.
template <typename Object, typename Function, typename... Arguments>
Handle<Object> create(Function *function, void (*release)(Object *), Arguments... arguments) {
  Object *object = nullptr;
  call(function, arguments..., &object);
  return {object, release};
}

/// The element type with that name in NumPy. Throws if there is none.
inline DfElementType findElementType(const std::string &name) {
  if (const Element *element = findElement(name))
    return element->type;
  throw std::runtime_error("the element type " + name + " is not supported");
}

/// Whether `type` is an 8-bit float or narrower than a byte. NumPy lacks those types.
inline bool isNarrow(DfElementType type) { return type >= DF_FLOAT8_E4M3FN; }

} // namespace dropforge

#endif
