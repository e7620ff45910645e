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

uint64_t encodeSmallFloat(float value, const llvm::fltSemantics &semantics) {
  // Whole models are converted to these two types, for which `APFloat` is too slow.
  if (auto bits = std::bit_cast<uint32_t>(value); !std::isnan(value)) {
    if (&semantics == &APFloat::IEEEhalf())
      return std::bit_cast<uint16_t>(_Float16(value));
    if (&semantics == &APFloat::BFloat())
      return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  }
  // E8M0 is only an exponent: it has no sign, and ONNX rounds its ties up.
  if (&semantics == &APFloat::Float8E8M0FNU()) {
    auto magnitude = std::bit_cast<uint32_t>(std::abs(value));
    return value == 0 || !std::isfinite(value) ? 0xff
           : magnitude < 3 << 21               ? 0
                                               : (magnitude + (1 << 22)) >> 23;
  }
  if (!APFloat::semanticsHasNaN(semantics) && !std::isfinite(value))
    value = std::isnan(value) ? 0 : std::copysign(std::numeric_limits<float>::max(), value);
  bool ignored = false;
  APFloat small(value);
  small.convert(semantics, APFloat::rmNearestTiesToEven, &ignored);
  return small.bitcastToAPInt().getZExtValue();
}

static_assert(llvm::endianness::native == llvm::endianness::little,
              "narrow integers are read as the low bytes of a wide one");

} // namespace

ElementCodec::ElementCodec(Type elementType)
    : bytes(getElementBytes(elementType)), bits(elementType.getIntOrFloatBitWidth()) {
  if (auto floatType = dyn_cast<FloatType>(elementType)) {
    elementClass = isSmallFloat(elementType) ? SmallFloat : Float;
    semantics = &floatType.getFloatSemantics();
  } else {
    elementClass = isBool(elementType) ? Bool : isUnsigned(elementType) ? Unsigned : Signed;
  }
}

double ElementCodec::readFloat(const char *element) const {
  switch (elementClass) {
  case Float:
    return bytes == 4 ? read<float>(element) : read<double>(element);
  case SmallFloat: {
    if (semantics == &APFloat::IEEEhalf())
      return float(read<_Float16>(element));
    if (semantics == &APFloat::BFloat())
      return std::bit_cast<float>(uint32_t(read<uint16_t>(element)) << 16);
    APFloat value(*semantics, APInt(16, read<uint16_t>(element, bytes)).trunc(bits));
    return value.isNaN() ? NAN : value.convertToDouble();
  }
  case Signed:
    return double(readInteger(element));
  default:
    return double(uint64_t(readInteger(element)));
  }
}

int64_t ElementCodec::readInteger(const char *element) const {
  assert(!semantics && "not an integer");
  auto stored = read<uint64_t>(element, bytes);
  if (elementClass == Bool)
    return stored != 0;
  return elementClass == Signed ? llvm::SignExtend64(stored, bits)
                                : int64_t(stored & llvm::maxUIntN(bits));
}

void ElementCodec::writeFloat(char *element, double value) const {
  bool ignored = false;
  switch (elementClass) {
  case Float:
    return bytes == 4 ? write(element, float(value)) : write(element, value);
  case SmallFloat: // Through float, as kernels do.
    return write(element, encodeSmallFloat(float(value), *semantics), bytes);
  case Bool:
    return write(element, value != 0);
  default: {
    llvm::APSInt integer(8 * bytes, elementClass == Unsigned);
    APFloat(value).convertToInteger(integer, APFloat::rmTowardZero, &ignored);
    return writeInteger(element, int64_t(integer.getZExtValue()));
  }
  }
}

void ElementCodec::writeInteger(char *element, int64_t value) const {
  if (semantics && bytes <= 4)
    return writeFloat(element, float(value));
  if (semantics || elementClass == Bool)
    return writeFloat(element, double(value));
  write(element, uint64_t(value) & llvm::maxUIntN(bits), bytes);
}

} // namespace dropforge
