// One tensor as ONNX's test data stores it, read without protobuf's library.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_TENSORPROTO_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_TENSORPROTO_H

#include "dropforge/Options.h"

namespace dropforge {

/// Its name and its value, or nothing if the bytes are no `TensorProto`. Throws a
/// `std::runtime_error` for one that is inconsistent, or that does not hold numbers.
std::optional<std::pair<std::string, ArrayValue>> decodeTensorProto(std::string_view bytes);

} // namespace dropforge

#endif
