// Reads ONNX's stored tensors into `HostTensor`s, and checks their types and sizes.

#ifndef DROPFORGE_LIB_ONNX_FILE_TENSORREADER_H
#define DROPFORGE_LIB_ONNX_FILE_TENSORREADER_H

#include "dropforge/IR/HostTensor.h"
#include "dropforge/Options.h"
#include "lib/Onnx/File/ExternalData.h"

#include <onnx/onnx_pb.h>

namespace dropforge {

/// Returns the type for one of ONNX's `DataType` codes, and refuses a code that has none.
Type convertElementType(MLIRContext *context, int64_t code);

/// Refuses a shape that has a negative size, or exceeds the limits on rank, bytes or formula
/// length.
void checkShape(ArrayRef<Dim> shape, Type elementType);

/// Reads the tensors of one model. `folder` is where its external data is looked up.
class TensorReader {
public:
  TensorReader(MLIRContext *context, std::optional<StringRef> folder)
      : context(context), external(folder) {}

  /// Reads a tensor. Its raw bytes move out of `proto`, so that a large weight is not held twice.
  HostTensor take(onnx::TensorProto &proto);
  /// Reads a sparse tensor as a dense one.
  HostTensor take(onnx::SparseTensorProto &proto);
  /// Converts an array from the options to a tensor of the element `type`.
  HostTensor read(const ArrayValue &array, Type type);
  /// The files of external data that have been read, relative to the model's folder.
  std::vector<std::string> listFiles() const { return external.listFiles(); }

  MLIRContext *getContext() const { return context; }

  /// Wraps `bytes` as a tensor, and refuses them if their length does not match. They are copied
  /// only if they are misaligned for the element type.
  static HostTensor view(Type elementType, ArrayRef<int64_t> shape, SharedBytes bytes);

private:
  HostTensor takeElements(onnx::TensorProto &proto, Type type, ArrayRef<int64_t> shape);

  MLIRContext *context;
  ExternalData external;
  /// The total dense size of the sparse tensors read so far, which has a limit.
  int64_t densifiedBytes = 0;
};

} // namespace dropforge

#endif
