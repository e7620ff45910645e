#include "dropforge/IR/HostTensor.h"

#include "llvm/ADT/APSInt.h"

#include <cstring>

namespace dropforge {
namespace {

template <typename T>
T read(const char *element, size_t bytes = sizeof(T)) {
  T value = 0;
  std::memcpy(&value, element, bytes);
  return value;
}

template <typename T>
void write(char *element, T value, size_t bytes = sizeof(T)) {
  std::memcpy(element, &value, bytes);
}

static_assert(llvm::endianness::native == llvm::endianness::little,
              "narrow integers are read as the low bytes of a wide one");

} // namespace

ElementCodec::ElementCodec(Type elementType) : bytes(getElementBytes(elementType)) {
  if (auto floatType = dyn_cast<FloatType>(elementType)) {
    elementClass = bytes == 2 ? Half : Float;
    semantics = &floatType.getFloatSemantics();
  } else {
    elementClass = isBool(elementType) ? Bool : isUnsigned(elementType) ? Unsigned : Signed;
  }
}

double ElementCodec::readFloat(const char *element) const {
  switch (elementClass) {
  case Float:
    return bytes == 4 ? read<float>(element) : read<double>(element);
  case Half:
    return APFloat(*semantics, APInt(16, read<uint16_t>(element))).convertToDouble();
  case Signed:
    return double(readInteger(element));
  default:
    return double(uint64_t(readInteger(element)));
  }
}

int64_t ElementCodec::readInteger(const char *element) const {
  assert(!semantics && "not an integer");
  auto bits = read<uint64_t>(element, bytes);
  if (elementClass == Bool)
    return bits != 0;
  return elementClass == Signed ? llvm::SignExtend64(bits, 8 * bytes) : int64_t(bits);
}

void ElementCodec::writeFloat(char *element, double value) const {
  bool ignored = false;
  switch (elementClass) {
  case Float:
    return bytes == 4 ? write(element, float(value)) : write(element, value);
  case Half: {
    // Through float, as kernels do.
    APFloat half{float(value)};
    half.convert(*semantics, APFloat::rmNearestTiesToEven, &ignored);
    return write(element, uint16_t(half.bitcastToAPInt().getZExtValue()));
  }
  case Bool:
    return write(element, value != 0);
  default: {
    llvm::APSInt integer(8 * bytes, elementClass == Unsigned);
    APFloat(value).convertToInteger(integer, APFloat::rmTowardZero, &ignored);
    return write(element, integer.getZExtValue(), bytes);
  }
  }
}

void ElementCodec::writeInteger(char *element, int64_t value) const {
  if (semantics && bytes <= 4)
    return writeFloat(element, float(value));
  if (semantics || elementClass == Bool)
    return writeFloat(element, double(value));
  write(element, value, bytes);
}

} // namespace dropforge
