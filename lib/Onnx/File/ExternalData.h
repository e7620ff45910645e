// Maps the files in which a model keeps its large tensors, beside the ONNX file.

#ifndef DROPFORGE_LIB_ONNX_FILE_EXTERNALDATA_H
#define DROPFORGE_LIB_ONNX_FILE_EXTERNALDATA_H

#include "dropforge/IR/Support.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/MemoryBuffer.h"

#include <onnx/onnx_pb.h>

namespace dropforge {

/// A range of bytes, and the object that keeps them alive.
struct SharedBytes {
  ArrayRef<char> data;
  std::shared_ptr<const void> owner;
};

/// The external data of one model. Each file is mapped once, however many tensors it holds.
class ExternalData {
public:
  /// `folder` is the model's. Without one, any external tensor is refused.
  explicit ExternalData(std::optional<StringRef> folder) : folder(folder) {}

  /// Returns the bytes of an external tensor. `defaultLength` applies if `proto` states none.
  /// Refuses a location outside the model's folder.
  SharedBytes map(const onnx::TensorProto &proto, size_t defaultLength);
  /// The files that have been mapped, relative to the model's folder, in alphabetical order.
  std::vector<std::string> listFiles() const;

private:
  std::optional<StringRef> folder;
  llvm::StringMap<std::shared_ptr<llvm::MemoryBuffer>> files;
};

} // namespace dropforge

#endif
