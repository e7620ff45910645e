// Giving an array the element type that a model takes, where the meaning is plain.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_CONVERSION_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_CONVERSION_H

#include "dropforge/runtime.h"

#include <string_view>

namespace dropforge {

/// Floats convert to floats, and integers and booleans to one another. An integer does not become
/// a float: that is how pixels that were never scaled would get in.
bool isConvertible(DfElementType from, DfElementType to);

/// Neither side need be aligned. Throws a `std::runtime_error` for a value that does not fit.
void convertElements(std::string_view source, DfElementType from, char *target, DfElementType to);

} // namespace dropforge

#endif
