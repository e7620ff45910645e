#include "lib/Onnx/File/ExternalData.h"

#include "lib/Onnx/Refusal.h"
#include "lib/Support/DataFiles.h"
#include "lib/Support/FileKinds.h"

#include <filesystem>

namespace dropforge {
namespace {

namespace fs = std::filesystem;

/// Resolves the path of a data file, and refuses one that the model may not read.
fs::path locate(const fs::path &folder, const fs::path &relative) {
  std::error_code error;
  fs::path home = fs::canonical(folder / ".", error), path = fs::canonical(home / relative, error);
  if (error)
    refuse(DiagnosticCode::FileError, "cannot read its data from {0}: {1}",
           quote((folder / relative).string()), error.message());
  if (!mayReadData(home, path))
    refuse("its data must be inside the model's folder, but {0} is a link to {1}",
           quote(relative.string()), quote(path.string()));
  if (!fs::is_regular_file(path))
    refuse("its data must be in a regular file, which {0} is not", quote(relative.string()));
  return path;
}

} // namespace

SharedBytes ExternalData::map(const onnx::TensorProto &proto, size_t defaultLength) {
  std::string location;
  size_t offset = 0, length = defaultLength;
  for (const onnx::StringStringEntryProto &entry : proto.external_data()) {
    size_t *number = entry.key() == "offset"   ? &offset
                     : entry.key() == "length" ? &length
                                               : nullptr;
    if (number && !llvm::to_integer(entry.value(), *number, 10))
      refuse("its external {0} must be a number, but is {1}", entry.key(), quote(entry.value()));
    if (entry.key() == "location")
      location = entry.value();
  }
  if (!folder)
    refuse("its data is in the file {0}; compile the model from its path, so that this is found",
           quote(location));
  fs::path relative = fs::path(location).lexically_normal();
  if (!isDataLocation(relative) || StringRef(location).contains('\0'))
    refuse("its data must be inside the model's folder, but is at {0}", quote(location));

  std::shared_ptr<llvm::MemoryBuffer> &file = files[relative.string()];
  if (!file) {
    std::string path = locate(folder->str(), relative);
    auto mapped = llvm::MemoryBuffer::getFile(path, /*IsText=*/false,
                                              /*RequiresNullTerminator=*/false);
    if (!mapped)
      refuse(DiagnosticCode::FileError, "cannot read its data from {0}: {1}", quote(path),
             mapped.getError().message());
    file = std::move(*mapped);
    if (file->getBuffer().starts_with(gitLfsPrefix))
      refuse("its data's file {0} is a Git LFS pointer; fetch it with 'git lfs pull'",
             quote(location));
  }
  if (offset > file->getBufferSize() || length > file->getBufferSize() - offset)
    refuse("its data is {0} bytes at offset {1} of {2}, but that file is truncated at {3} bytes",
           length, offset, quote(location), file->getBufferSize());
  return {{file->getBufferStart() + offset, length}, file};
}

std::vector<std::string> ExternalData::listFiles() const {
  std::vector<std::string> names(files.keys().begin(), files.keys().end());
  llvm::sort(names);
  return names;
}

} // namespace dropforge
