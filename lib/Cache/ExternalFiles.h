// Finds the files of an ONNX model's external data, without parsing the model.

#ifndef DROPFORGE_LIB_CACHE_EXTERNALFILES_H
#define DROPFORGE_LIB_CACHE_EXTERNALFILES_H

#include <set>
#include <string>
#include <string_view>

namespace dropforge::cache {

/// The locations that the tensors of a serialised `ModelProto` give, in normal form. It skips the
/// tensors' bytes. For a malformed model, the list may be incomplete.
std::set<std::string> listExternalFiles(std::string_view model);

} // namespace dropforge::cache

#endif
