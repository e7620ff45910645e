// The element types of the runtime's C API, with their names in each file format.

#ifndef DROPFORGE_LIB_SUPPORT_ARRAYS_ELEMENTS_H
#define DROPFORGE_LIB_SUPPORT_ARRAYS_ELEMENTS_H

#include "dropforge/runtime.h"

#include <algorithm>
#include <array>
#include <string_view>

namespace dropforge {

struct Element {
  /// In memory, an element narrower than a byte takes a whole byte.
  constexpr size_t getBytes() const { return (bits + 7) / 8; }

  DfElementType type;
  const char *name; ///< NumPy's name, or that of the `ml_dtypes` package.
  size_t bits;
  /// The type code in a .npy file. 'V' means opaque bytes, which is how `ml_dtypes` saves the types
  /// that NumPy lacks.
  const char *npyCode;
  const char *safetensorsCode; ///< Empty if the format cannot hold the type.
};

inline constexpr auto elements = std::to_array<Element>({
    {DF_FLOAT32, "float32", 32, "f4", "F32"},
    {DF_FLOAT64, "float64", 64, "f8", "F64"},
    {DF_FLOAT16, "float16", 16, "f2", "F16"},
    {DF_BFLOAT16, "bfloat16", 16, "V2", "BF16"},
    {DF_INT8, "int8", 8, "i1", "I8"},
    {DF_INT16, "int16", 16, "i2", "I16"},
    {DF_INT32, "int32", 32, "i4", "I32"},
    {DF_INT64, "int64", 64, "i8", "I64"},
    {DF_UINT8, "uint8", 8, "u1", "U8"},
    {DF_UINT16, "uint16", 16, "u2", "U16"},
    {DF_UINT32, "uint32", 32, "u4", "U32"},
    {DF_UINT64, "uint64", 64, "u8", "U64"},
    {DF_BOOL, "bool", 8, "b1", "BOOL"},
    {DF_FLOAT8_E4M3FN, "float8_e4m3fn", 8, "V1", "F8_E4M3"},
    {DF_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", 8, "V1", ""},
    {DF_FLOAT8_E5M2, "float8_e5m2", 8, "V1", "F8_E5M2"},
    {DF_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", 8, "V1", ""},
    {DF_FLOAT8_E8M0FNU, "float8_e8m0fnu", 8, "V1", "F8_E8M0"},
    {DF_FLOAT4_E2M1FN, "float4_e2m1fn", 4, "V1", ""},
    {DF_INT4, "int4", 4, "V1", ""},
    {DF_UINT4, "uint4", 4, "V1", ""},
    {DF_INT2, "int2", 2, "V1", ""},
    {DF_UINT2, "uint2", 2, "V1", ""},
});

/// The element type with that `DfElementType`, which is also ONNX's number, or null.
inline const Element *findElement(int64_t number) {
  const auto *found = std::ranges::find(elements, number, &Element::type);
  return found == elements.end() ? nullptr : found;
}

/// The first element type that has `text` in the given column, or null.
inline const Element *findElement(std::string_view text,
                                  const char *Element::*column = &Element::name) {
  const auto *found = std::ranges::find(elements, text, column);
  return found == elements.end() || text.empty() ? nullptr : found;
}

} // namespace dropforge

#endif
