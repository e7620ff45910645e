#include "lib/IR/Eval/ScalarArithmetic.h"

#include "dropforge/IR/Ops/Elementwise.h"

#include <cmath>
#include <numbers>

namespace dropforge {

double applyFloat(UnaryKind kind, double x) {
  switch (kind) {
  case UnaryKind::Not:
    return x == 0;
  case UnaryKind::Neg:
    return -x;
  case UnaryKind::Abs:
    return std::abs(x);
  case UnaryKind::Relu:
    return x < 0 ? 0 : x;
  case UnaryKind::Floor:
    return std::floor(x);
  case UnaryKind::Ceil:
    return std::ceil(x);
  case UnaryKind::Sqrt:
    return std::sqrt(x);
  case UnaryKind::Exp:
    return std::exp(x);
  case UnaryKind::Log:
    return std::log(x);
  case UnaryKind::Tanh:
    return std::tanh(x);
  case UnaryKind::Sin:
    return std::sin(x);
  case UnaryKind::Cos:
    return std::cos(x);
  case UnaryKind::Erf:
    return std::erf(x);
  case UnaryKind::Sigmoid:
    return 1 / (1 + std::exp(-x));
  case UnaryKind::Gelu:
    return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
  case UnaryKind::GeluTanh:
    return x / 2 * (1 + std::tanh(geluTanhScale * (x + geluTanhCubic * x * x * x)));
  case UnaryKind::Softplus:
    return (x < 0 ? 0 : x) + std::log1p(std::exp(-std::abs(x)));
  case UnaryKind::Round:
    return std::nearbyint(x);
  case UnaryKind::Sign:
    return x < 0 ? -1 : x > 0 ? 1 : x;
  case UnaryKind::Tan:
    return std::tan(x);
  case UnaryKind::Asin:
    return std::asin(x);
  case UnaryKind::Acos:
    return std::acos(x);
  case UnaryKind::Atan:
    return std::atan(x);
  case UnaryKind::Sinh:
    return std::sinh(x);
  case UnaryKind::Cosh:
    return std::cosh(x);
  case UnaryKind::Asinh:
    return std::asinh(x);
  case UnaryKind::Acosh:
    return std::acosh(x);
  case UnaryKind::Atanh:
    return std::atanh(x);
  }
  llvm_unreachable("unknown unary kind");
}

int64_t applyInteger(UnaryKind kind, int64_t x, bool isUnsigned) {
  bool isNegative = !isUnsigned && x < 0;
  if (kind == UnaryKind::Not)
    return ~x;
  if (kind == UnaryKind::Relu)
    return isNegative ? 0 : x;
  if (kind == UnaryKind::Sign)
    return isNegative ? -1 : x != 0;
  return kind == UnaryKind::Neg || isNegative ? int64_t(-uint64_t(x)) : x;
}

double applyFloat(BinaryKind kind, double x, double y) {
  switch (kind) {
  case BinaryKind::Add:
    return x + y;
  case BinaryKind::Sub:
    return x - y;
  case BinaryKind::Mul:
  case BinaryKind::And:
    return x * y;
  case BinaryKind::Div:
    return x / y;
  case BinaryKind::Pow:
    return std::pow(x, y);
  case BinaryKind::Rem:
    return std::fmod(x, y);
  case BinaryKind::Min:
    return y < x || std::isnan(y) ? y : x;
  case BinaryKind::Max:
  case BinaryKind::Or:
    return x < y || std::isnan(y) ? y : x;
  case BinaryKind::Xor:
    return x != y;
  default:
    llvm_unreachable("only for integers");
  }
}

bool isLess(int64_t x, int64_t y, bool isUnsigned) {
  return isUnsigned ? uint64_t(x) < uint64_t(y) : x < y;
}

static int64_t raiseInteger(int64_t x, int64_t y, bool isUnsigned) {
  if (!isUnsigned && y < 0 && x != 1 && x != -1)
    return 0;
  uint64_t power = 1;
  for (auto square = uint64_t(x), bits = uint64_t(y); bits != 0; bits >>= 1, square *= square)
    power *= bits & 1 ? square : 1;
  return int64_t(power);
}

int64_t applyInteger(BinaryKind kind, int64_t x, int64_t y, bool isUnsigned) {
  switch (kind) {
  case BinaryKind::Add:
    return int64_t(uint64_t(x) + uint64_t(y));
  case BinaryKind::Sub:
    return int64_t(uint64_t(x) - uint64_t(y));
  case BinaryKind::Mul:
    return int64_t(uint64_t(x) * uint64_t(y));
  case BinaryKind::Div:
    if (isUnsigned)
      return int64_t(uint64_t(x) / uint64_t(y));
    return y == -1 ? int64_t(-uint64_t(x)) : x / y;
  case BinaryKind::Pow:
    return raiseInteger(x, y, isUnsigned);
  case BinaryKind::Min:
    return isLess(y, x, isUnsigned) ? y : x;
  case BinaryKind::Max:
    return isLess(x, y, isUnsigned) ? y : x;
  case BinaryKind::And:
    return x & y;
  case BinaryKind::Or:
    return x | y;
  case BinaryKind::Xor:
    return x ^ y;
  case BinaryKind::ShiftLeft:
    return uint64_t(y) < 64 ? int64_t(uint64_t(x) << y) : 0;
  case BinaryKind::ShiftRight:
    return uint64_t(y) < 64 ? int64_t(uint64_t(x) >> y) : 0;
  default:
    llvm_unreachable("not an integer op");
  }
}

bool holds(Predicate predicate, bool isLess, bool isEqual) {
  if (predicate == Predicate::Eq || predicate == Predicate::Ne)
    return isEqual == (predicate == Predicate::Eq);
  return isLess || (isEqual && predicate == Predicate::Le);
}

} // namespace dropforge
