// Arrays in NumPy's files, safetensors and ONNX's .pb tensors. The contents tell which a file is.
// Failures throw a `std::runtime_error` that names the file.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_ARRAYFILES_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_ARRAYFILES_H

#include "dropforge/Options.h"

namespace dropforge {

using NamedArrays = std::vector<std::pair<std::string, ArrayValue>>;

/// They come back row-major and in this machine's byte order, however they were saved. The path may
/// be a folder of ONNX's test data. A name is empty if the file has none.
NamedArrays readArrays(const std::string &path);
/// The file's only array, or else the one of that name.
ArrayValue readArray(const std::string &path, const std::string &name);

/// As safetensors or .npy if the name ends so, and else as .npz. On failure the file is untouched.
void writeArrays(const std::string &path, const NamedArrays &arrays);

} // namespace dropforge

#endif
