#include "lib/Support/FileKinds.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

namespace dropforge {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view unpack = "unpack it first", decompress = "decompress it first",
                           exportIt = "export the model to ONNX first",
                           convert = "convert it to ONNX first, as tf2onnx does",
                           download = "download the file that it links to",
                           passAsInput = "dropforge-run reads those as inputs";

/// The magic bytes that a format has at some offset.
struct Signature {
  size_t offset;
  std::string_view bytes;
  FileKind kind;
};

constexpr auto signatures = std::to_array<Signature>({
    {0, gitLfsPrefix, {"a Git LFS pointer", "fetch the model with 'git lfs pull'"}},
    {0, "/annex/objects/", {"a git-annex pointer", "fetch the model with 'git annex get'"}},
    {0, "\x1f\x8b", {"a gzip archive", decompress}},
    {0, "BZh", {"a bzip2 archive", decompress}},
    {0, "\3757zXZ", {"an xz archive", decompress}},
    {0, "\x28\xb5\x2f\xfd", {"a zstd archive", decompress}},
    {0, "7z\xbc\xaf", {"a 7-Zip archive", unpack}},
    {0, "Rar!", {"a RAR archive", unpack}},
    {257, "ustar", {"a tar archive", unpack}},
    {0,
     "PK\3\4",
     {"a zip archive, such as a PyTorch or Keras checkpoint",
      "unpack it, or export the model to ONNX first"}},
    {0, "\177ELF", {"a program or a compiled module", "dropforge-run runs a module"}},
    {0, "\x93NUMPY", {"a NumPy array", passAsInput}},
    {0, "\x89HDF", {"an HDF5 file, such as Keras saves", convert}},
    {4, "TFL3", {"a TensorFlow Lite model", convert}},
    {4, "ORTM", {"in ONNX Runtime's own format", "use the .onnx file that it was made from"}},
    {0, "GGUF", {"a GGUF file of weights", exportIt}},
    {0, "ML\xefR", {"MLIR bytecode", "end its name in .mlir"}},
    {0, "\x89PNG", {"a picture", "name the .onnx file"}},
    {0, "\xff\xd8\xff", {"a picture", "name the .onnx file"}},
    {0, "%PDF", {"a PDF document", "name the .onnx file"}},
    {0, "\0\0\0\0\0\0\0\0"sv, {"a file that starts with zeros", "download it again"}},
});

/// Tells kinds of text apart. Returns nothing for a binary file.
std::optional<FileKind> guessText(std::string_view contents) {
  constexpr size_t inspected = 1024;
  std::string text(contents.substr(contents.starts_with("\xef\xbb\xbf") ? 3 : 0, inspected));
  if (std::ranges::any_of(text, [](uint8_t c) { return c < ' ' && !std::isspace(c); }))
    return std::nullopt;
  std::ranges::transform(text, text.begin(), [](uint8_t c) { return char(std::tolower(c)); });
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
  if (text.starts_with("<!doctype") || has("<html") || has("<head"))
    return FileKind{"a web page", download};
  if (text.starts_with("<") && has("ir_version"))
    return FileKind{"ONNX's text syntax", "end its name in .onnxtxt"};
  if (has("func.func"))
    return FileKind{"MLIR text", "end its name in .mlir"};
  if (text.starts_with("<"))
    return FileKind{"XML text, such as a server's error or OpenVINO's graph", "get the .onnx file"};
  if (text.starts_with("{"))
    return FileKind{"JSON text, such as a configuration or a server's error", "get the .onnx file"};
  return FileKind{"a text file", "if it was downloaded, it may hold the server's error"};
}

} // namespace

bool isSafetensors(std::string_view contents) {
  // The file starts with the length of its JSON header in eight bytes, of which the high four are
  // zero in practice.
  return contents.substr(std::min<size_t>(contents.size(), 4)).starts_with("\0\0\0\0{"sv);
}

std::optional<FileKind> guessFileKind(std::string_view contents) {
  if (isSafetensors(contents))
    return FileKind{"a safetensors file of weights", exportIt};
  for (const auto &[offset, bytes, kind] : signatures)
    if (contents.substr(std::min(offset, contents.size())).starts_with(bytes))
      return kind;
  if (contents.size() > 1 && contents[0] == '\x80' && contents[1] >= 2 && contents[1] <= 5)
    return FileKind{"a Python pickle, such as an old PyTorch checkpoint", exportIt};
  return contents.empty() ? std::nullopt : guessText(contents);
}

} // namespace dropforge
