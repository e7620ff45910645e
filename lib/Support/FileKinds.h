// What a file seems to be, for the message when it is not what was asked for.

#ifndef DROPFORGE_LIB_SUPPORT_FILEKINDS_H
#define DROPFORGE_LIB_SUPPORT_FILEKINDS_H

#include <optional>
#include <string_view>

namespace dropforge {

constexpr std::string_view gitLfsPrefix = "version https://git-lfs";

struct FileKind {
  std::string_view name; ///< Such as "a web page".
  /// What to do if it was meant to be an ONNX model.
  std::string_view adviceForModel;
};

/// From the start of a file, which may be all of it.
std::optional<FileKind> guessFileKind(std::string_view contents);
bool isSafetensors(std::string_view contents);

} // namespace dropforge

#endif
