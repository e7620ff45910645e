// The tensors that a model stores, in the file or beside it.

#ifndef DROPFORGE_LIB_ONNX_FILE_TENSORREADER_H
#define DROPFORGE_LIB_ONNX_FILE_TENSORREADER_H

#include "dropforge/IR/HostTensor.h"
#include "dropforge/Options.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/MemoryBuffer.h"

#include <onnx/onnx_pb.h>

namespace dropforge {

/// The type for one of ONNX's `DataType` codes.
Type convertElementType(MLIRContext *context, int64_t code);

/// Refuses shapes that are negative, or beyond what any machine could run.
void checkShape(ArrayRef<Dim> shape, Type elementType);

/// A dense tensor of the bytes that a file holds for `tensor`.
HostTensor packBits(const HostTensor &tensor);

class TensorReader {
public:
  TensorReader(MLIRContext *context, std::optional<StringRef> folder)
      : context(context), folder(folder) {}

  /// Takes the bytes out of `proto`, so that a large weight is not held twice.
  HostTensor take(onnx::TensorProto &proto);
  HostTensor take(onnx::SparseTensorProto &proto);
  HostTensor read(const ArrayValue &array, Type type);
  /// Those read so far, relative to the folder.
  std::vector<std::string> listFiles() const;

  struct Bytes {
    ArrayRef<char> data;
    std::shared_ptr<const void> owner;
  };
  /// Copies only bytes that are not aligned.
  static HostTensor view(Type elementType, ArrayRef<int64_t> shape, Bytes bytes);

private:
  HostTensor takeElements(onnx::TensorProto &proto, Type type, ArrayRef<int64_t> shape);
  Bytes mapExternal(const onnx::TensorProto &proto, size_t expectedLength);

  MLIRContext *context;
  std::optional<StringRef> folder;
  llvm::StringMap<std::shared_ptr<llvm::MemoryBuffer>> files;
  int64_t expandedBytes = 0; ///< Of the sparse tensors so far.
};

} // namespace dropforge

#endif
