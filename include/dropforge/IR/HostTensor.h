// Tensors in the compiler's own memory.

#ifndef DROPFORGE_IR_HOSTTENSOR_H
#define DROPFORGE_IR_HOSTTENSOR_H

#include "dropforge/IR/Types.h"
#include "mlir/IR/BuiltinAttributes.h"

namespace dropforge {

/// Reads and writes single elements of one type, widened to `double` or `int64_t`.
class ElementCodec {
public:
  explicit ElementCodec(Type elementType);

  double readFloat(const char *element) const;
  /// Reads an integer or a boolean. A `ui64` above `INT64_MAX` keeps its bits.
  int64_t readInteger(const char *element) const;
  /// Converts as `df.cast` does.
  void writeFloat(char *element, double value) const;
  void writeInteger(char *element, int64_t value) const;

private:
  enum Class : uint8_t { Float, SmallFloat, Signed, Unsigned, Bool };
  Class elementClass;
  unsigned bytes, bits;
  const llvm::fltSemantics *semantics = nullptr;
};

/// A strided view of shared bytes. Moving data around only changes the strides, so a chain of
/// transposes and broadcasts over a large weight copies it once at most.
class HostTensor {
public:
  /// Dense, and filled with zeros.
  HostTensor(Type elementType, ArrayRef<int64_t> shape);
  /// Dense, over `data`, which `owner` keeps alive and which is aligned for the type.
  HostTensor(Type elementType, ArrayRef<int64_t> shape, const char *data,
             std::shared_ptr<const void> owner);
  /// Views the value of a `df.constant`.
  explicit HostTensor(ElementsAttr attribute);
  static HostTensor ofIntegers(Type elementType, ArrayRef<int64_t> shape, ArrayRef<int64_t> values);

  Type getElementType() const { return elementType; }
  ArrayRef<int64_t> getShape() const { return shape; }
  int64_t getElementCount() const;
  /// The bytes of a dense tensor.
  ArrayRef<char> getBytes() const;
  /// The bytes to fill, of a tensor that was made with zeros and so owns them.
  char *getMutableData() const { return const_cast<char *>(data); }

  SmallVector<int64_t> toIntegers() const;
  SmallVector<double> toFloats() const;
  ElementsAttr toAttribute() const;

  HostTensor broadcast(ArrayRef<int64_t> newShape) const;
  HostTensor transpose(ArrayRef<int64_t> permutation) const;
  HostTensor slice(ArrayRef<int64_t> start, ArrayRef<int64_t> step, ArrayRef<int64_t> sizes) const;
  /// The part with `size` indices of `axis`, from `start` on.
  HostTensor narrow(int64_t axis, int64_t start, int64_t size) const;
  HostTensor reshape(ArrayRef<int64_t> newShape) const;
  /// Undoes broadcasting: axes along which elements repeat get a size of 1.
  HostTensor compact() const;
  /// A contiguous, row-major tensor with the same elements. It copies only if this one is not.
  HostTensor dense() const;

  /// Copies into a view of the same shape.
  void copyTo(const HostTensor &destination) const;
  /// Visits the elements of same-shaped tensors together, in row-major order.
  static void forEach(ArrayRef<HostTensor> tensors, function_ref<void(ArrayRef<char *>)> visit);

private:
  bool isDense() const;

  Type elementType;
  SmallVector<int64_t> shape;
  SmallVector<int64_t> strides; ///< In bytes.
  const char *data = nullptr;
  std::shared_ptr<const void> owner;
};

/// The dense bytes that ONNX stores, in which elements of under 8 bits share their bytes.
HostTensor packBits(const HostTensor &tensor);

/// Frees the weights that `root` no longer refers to. The context would keep them for ever.
void releaseUnusedWeights(Operation *root);

} // namespace dropforge

#endif
