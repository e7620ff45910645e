// Reads and writes arrays as .npy, .npz, safetensors and ONNX's .pb tensors. A reader tells the
// format from the contents. Failures throw a `std::runtime_error` that names the file.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_ARRAYFILES_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_ARRAYFILES_H

#include "dropforge/Options.h"

namespace dropforge {

using NamedArrays = std::vector<std::pair<std::string, ArrayValue>>;

/// Reads all arrays of a file, or of a folder of ONNX's test data. They are row-major and in this
/// machine's byte order, however they were saved. A name is empty if the file has none.
NamedArrays readArrays(const std::string &path);
/// Reads the file's only array, or else the one called `name`.
ArrayValue readArray(const std::string &path, const std::string &name);

/// Writes safetensors or .npy if the path has that suffix, and otherwise .npz. On failure an
/// existing file is untouched.
void writeArrays(const std::string &path, const NamedArrays &arrays);

} // namespace dropforge

#endif
