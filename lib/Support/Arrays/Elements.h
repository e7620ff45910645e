// The element types that arrays can have outside the compiler.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_ELEMENTS_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_ELEMENTS_H

#include "dropforge/runtime.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace dropforge {

struct Element {
  /// In memory, an element of under 8 bits takes a byte.
  constexpr size_t getBytes() const { return (bits + 7) / 8; }

  DfElementType type;
  const char *name; ///< NumPy's.
  size_t bits;
};

constexpr auto elements = std::to_array<Element>({
    {DF_FLOAT32, "float32", 32},
    {DF_FLOAT64, "float64", 64},
    {DF_FLOAT16, "float16", 16},
    {DF_BFLOAT16, "bfloat16", 16},
    {DF_INT8, "int8", 8},
    {DF_INT16, "int16", 16},
    {DF_INT32, "int32", 32},
    {DF_INT64, "int64", 64},
    {DF_UINT8, "uint8", 8},
    {DF_UINT16, "uint16", 16},
    {DF_UINT32, "uint32", 32},
    {DF_UINT64, "uint64", 64},
    {DF_BOOL, "bool", 8},
    {DF_FLOAT8_E4M3FN, "float8_e4m3fn", 8},
    {DF_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", 8},
    {DF_FLOAT8_E5M2, "float8_e5m2", 8},
    {DF_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", 8},
    {DF_FLOAT8_E8M0FNU, "float8_e8m0fnu", 8},
    {DF_FLOAT4_E2M1FN, "float4_e2m1fn", 4},
    {DF_INT4, "int4", 4},
    {DF_UINT4, "uint4", 4},
    {DF_INT2, "int2", 2},
    {DF_UINT2, "uint2", 2},
});

/// By ONNX's number, or by name. Null if there is none.
inline const Element *findElement(int64_t number) {
  const auto *found = std::ranges::find(elements, number, &Element::type);
  return found == elements.end() ? nullptr : found;
}
inline const Element *findElement(std::string_view name) {
  const auto *found = std::ranges::find(elements, name, &Element::name);
  return found == elements.end() ? nullptr : found;
}

} // namespace dropforge

#endif
