// The bytes of one array in NumPy's format.

#ifndef DROPFORGE_LIB_SUPPORT_NPYFORMAT_H
#define DROPFORGE_LIB_SUPPORT_NPYFORMAT_H

#include "dropforge/Options.h"

namespace dropforge {

/// Throws a `std::runtime_error` for anything but an array of numbers or booleans.
ArrayValue decodeNpy(std::string file);
std::string encodeNpy(const ArrayValue &array);

} // namespace dropforge

#endif
