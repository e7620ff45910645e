#include "lib/Support/Arrays/Conversion.h"

#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/Numbers.h"

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace dropforge {
namespace {

/// If `type` is a float that C++ has, calls `visit` with a zero of that C++ type and returns true.
bool visitFloat(DfElementType type, auto visit) {
  auto match = [&](DfElementType own, auto zero) { return type == own && (visit(zero), true); };
  return match(DF_FLOAT16, _Float16()) || match(DF_FLOAT32, float()) || match(DF_FLOAT64, double());
}

/// If `type` is an integer or a boolean, calls `visit` with a zero of its C++ type and returns
/// true.
bool visitInteger(DfElementType type, auto visit) {
  auto match = [&](DfElementType own, auto zero) { return type == own && (visit(zero), true); };
  return match(DF_INT8, int8_t()) || match(DF_INT16, int16_t()) || match(DF_INT32, int32_t()) ||
         match(DF_INT64, int64_t()) || match(DF_UINT8, uint8_t()) || match(DF_UINT16, uint16_t()) ||
         match(DF_UINT32, uint32_t()) || match(DF_UINT64, uint64_t()) || match(DF_BOOL, uint8_t());
}

template <typename From, typename To>
void convertAs(std::string_view source, char *target, DfElementType to) {
  auto refuse = [&](auto value) {
    throw std::runtime_error("its value " + toText(value) + " does not fit in " +
                             findElement(to)->name);
  };
  for (size_t at = 0; at < source.size(); at += sizeof(From), target += sizeof(To)) {
    From value;
    std::memcpy(&value, &source[at], sizeof value);
    auto converted = To(+value);
    if constexpr (std::is_integral_v<From>) {
      if (!std::in_range<To>(value) || (to == DF_BOOL && converted > 1))
        refuse(value);
    } else if (std::isinf(double(converted)) && !std::isinf(double(value))) {
      refuse(double(value));
    }
    std::memcpy(target, &converted, sizeof converted);
  }
}

} // namespace

bool isConvertible(DfElementType from, DfElementType to) {
  auto ignore = [](auto) {};
  return (visitFloat(from, ignore) && visitFloat(to, ignore)) ||
         (visitInteger(from, ignore) && visitInteger(to, ignore));
}

void convertElements(std::string_view source, DfElementType from, char *target, DfElementType to) {
  visitFloat(from, [&]<typename From>(From) {
    visitFloat(to, [&]<typename To>(To) { convertAs<From, To>(source, target, to); });
  });
  visitInteger(from, [&]<typename From>(From) {
    visitInteger(to, [&]<typename To>(To) { convertAs<From, To>(source, target, to); });
  });
}

} // namespace dropforge
