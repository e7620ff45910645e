#include "test/cuda/stand_in/StandIn.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iostream>
#include <mutex>

namespace standin {

void log(const std::string &line) {
  if (const char *path = std::getenv("STAND_IN_LOG"))
    std::ofstream(path, std::ios::app) << line << '\n';
}

bool isPlanted(const char *fault) {
  const char *planted = std::getenv("STAND_IN_FAULT");
  return planted && std::strcmp(planted, fault) == 0;
}

int getSetting(const char *name, int fallback) {
  const char *text = std::getenv(name);
  return text ? std::stoi(text) : fallback;
}

int runLocked(const char *function, int failure, const std::function<int()> &action) {
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  log(function);
  try {
    return action();
  } catch (const std::exception &violation) {
    std::cerr << "stand-in: " << function << ": " << violation.what() << '\n';
    return failure;
  }
}

std::map<std::string, void *> &getFunctions() {
  static std::map<std::string, void *> functions;
  return functions;
}

DeviceArray::DeviceArray(const void *address, Type type, size_t count, size_t alignment)
    : data(toHostView(address, count * getSize(type), std::max(alignment, getSize(type)))),
      type(type), count(count) {}

double DeviceArray::readScalar(const void *address, Type type) {
  requireHost(address);
  return type == Double ? *static_cast<const double *>(address)
                        : *static_cast<const float *>(address);
}

std::vector<double> DeviceArray::read(bool roundsToTf32) const {
  std::vector<double> values(count);
  for (size_t index = 0; index < count; ++index) {
    uint64_t bits = 0;
    std::memcpy(&bits, data + index * getSize(type), getSize(type));
    if (type == Half) {
      int exponent = int(bits >> 10 & 31);
      auto fraction = double(bits & 1023);
      double magnitude = exponent == 31 ? (fraction == 0 ? HUGE_VAL : NAN)
                                        : std::ldexp(fraction + (exponent > 0 ? 1024 : 0),
                                                     std::max(exponent, 1) - 25);
      values[index] = bits >> 15 ? -magnitude : magnitude;
    } else if (type == Double) {
      values[index] = std::bit_cast<double>(bits);
    } else {
      values[index] = std::bit_cast<float>(uint32_t(type == BFloat ? bits << 16
                                                    : roundsToTf32 ? bits >> 13 << 13
                                                                   : bits));
    }
  }
  return values;
}

/// The bits of the nearest float16.
static uint64_t encodeHalf(double value) {
  uint64_t sign = std::signbit(value) ? 0x8000 : 0;
  if (!(std::abs(value) < 65520))
    return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  int exponent = std::max(std::ilogb(value), -14);
  return sign | ((uint64_t(exponent + 14) << 10) +
                 uint64_t(std::nearbyint(std::ldexp(std::abs(value), 10 - exponent))));
}

void DeviceArray::write(const std::vector<double> &values) const {
  for (size_t index = 0; index < count; ++index) {
    uint64_t bits = std::bit_cast<uint32_t>(float(values[index]));
    if (type == BFloat)
      bits = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    else if (type != Float)
      bits = type == Half ? encodeHalf(values[index]) : std::bit_cast<uint64_t>(values[index]);
    std::memcpy(data + index * getSize(type), &bits, getSize(type));
  }
}

} // namespace standin
