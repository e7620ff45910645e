// Encodes and decodes one array in NumPy's .npy format.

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

/// Whether a file that begins with `start` is a .npy file.
bool isNpy(std::string_view start);
/// Decodes the header from the `start` of a file, and checks it against the file's size. Throws a
/// `std::runtime_error` for anything but a whole array of numbers or booleans.
NpyHeader decodeNpyHeader(std::string_view start, size_t fileSize);
/// Decodes a whole file to a row-major, little-endian array. Throws as `decodeNpyHeader` does.
ArrayValue decodeNpy(std::string file);
std::string encodeNpy(const ArrayValue &array);

} // namespace dropforge

#endif
