// Reads one tensor as ONNX's test data stores it. This does without the protobuf library, which
// dropforge-run does not link.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_TENSORPROTO_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_TENSORPROTO_H

#include "dropforge/Options.h"

namespace dropforge {

/// Returns the tensor's name and value, or nothing if the bytes are not a `TensorProto`. Throws a
/// `std::runtime_error` if the tensor is inconsistent, or does not hold numbers.
std::optional<std::pair<std::string, ArrayValue>> decodeTensorProto(std::string_view bytes);

} // namespace dropforge

#endif
