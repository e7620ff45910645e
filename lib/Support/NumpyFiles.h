// NumPy's .npy and .npz files. Failures throw a `std::runtime_error` that names the file.

#ifndef DROPFORGE_LIB_SUPPORT_NUMPYFILES_H
#define DROPFORGE_LIB_SUPPORT_NUMPYFILES_H

#include "dropforge/Options.h"

namespace dropforge {

using NamedArrays = std::vector<std::pair<std::string, ArrayValue>>;

/// Arrays come back row-major and in this machine's byte order, however they were saved.
ArrayValue readNpy(const std::string &path);
NamedArrays readNpz(const std::string &path);

/// On failure the file at `path` is untouched.
void writeNpz(const std::string &path, const NamedArrays &arrays);

} // namespace dropforge

#endif
