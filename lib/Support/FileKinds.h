// Guesses a file's format from its first bytes, to explain why a wrong file is refused.

#ifndef DROPFORGE_LIB_SUPPORT_FILEKINDS_H
#define DROPFORGE_LIB_SUPPORT_FILEKINDS_H

#include <optional>
#include <string_view>

namespace dropforge {

/// How the text file starts that Git LFS leaves in place of a file that was not downloaded.
constexpr std::string_view gitLfsPrefix = "version https://git-lfs";

struct FileKind {
  std::string_view name; ///< Such as "a web page".
  /// What to do if it was meant to be an ONNX model.
  std::string_view adviceForModel;
};

/// `contents` may be just the start of the file. Returns nothing for an unknown format.
std::optional<FileKind> guessFileKind(std::string_view contents);
bool isSafetensors(std::string_view contents);

} // namespace dropforge

#endif
