// Converts an input array to the element type that the model takes, where that cannot change its
// meaning. The commands and Python share these rules.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_CONVERSION_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_CONVERSION_H

#include "dropforge/runtime.h"

#include <string_view>

namespace dropforge {

/// Floats convert to floats, and integers and booleans to one another. An integer does not become
/// a float, since that would let in pixels that were never scaled.
bool isConvertible(DfElementType from, DfElementType to);

/// Converts between two types that are convertible. Either array may be unaligned. Throws a
/// `std::runtime_error` for a value that does not fit.
void convertElements(std::string_view source, DfElementType from, char *target, DfElementType to);

} // namespace dropforge

#endif
