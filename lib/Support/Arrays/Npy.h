// The bytes of one array in NumPy's format.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_NPY_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_NPY_H

#include "dropforge/Options.h"

namespace dropforge {

struct NpyHeader {
  std::string elementType;
  std::vector<int64_t> shape;
  size_t elementBytes, dataOffset;
  bool isBigEndian, isColumnMajor;
};

bool isNpy(std::string_view start);
/// From the `start` of a file of `fileSize` bytes. Throws as `decodeNpy` does.
NpyHeader decodeNpyHeader(std::string_view start, size_t fileSize);
/// Throws a `std::runtime_error` for anything but an array of numbers or booleans.
ArrayValue decodeNpy(std::string file);
std::string encodeNpy(const ArrayValue &array);

} // namespace dropforge

#endif
