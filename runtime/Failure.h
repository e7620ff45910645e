// Errors inside the runtime. The C API turns them into statuses.

#ifndef DROPFORGE_RUNTIME_FAILURE_H
#define DROPFORGE_RUNTIME_FAILURE_H

#include "dropforge/runtime.h"
#include "lib/Support/Text.h"

#include <cstdio>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string_view>

namespace dropforge::runtime {

struct Failure : std::runtime_error {
  Failure(DfStatus status, const std::string &message) : runtime_error(message), status(status) {}
  DfStatus status;
};

template <typename... Parts>
[[noreturn]] void fail(DfStatus status, const Parts &...parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Failure(status, message.str());
}

constexpr const char *missingArgument = "a required argument is NULL";

/// Runs `action`, and turns what it throws into a status and a message.
DfStatus guard(DfError *error, bool hasArguments, const auto &action) {
  auto report = [&](DfStatus status, const char *message) {
    if (error)
      std::snprintf(error->message, sizeof error->message, "%s", message);
    return status;
  };
  if (!hasArguments)
    return report(DF_INVALID_ARGUMENT, missingArgument);
  try {
    action();
    return DF_OK;
  } catch (const Failure &failure) {
    return report(failure.status, failure.what());
  } catch (const std::bad_alloc &) {
    return report(DF_OUT_OF_RESOURCES, "out of memory");
  } catch (const std::exception &exception) {
    return report(DF_OUT_OF_RESOURCES, exception.what());
  }
}

using text::printable;
using text::quote;

inline std::string describeShape(std::span<const int64_t> shape) {
  std::string text;
  for (int64_t size : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

} // namespace dropforge::runtime

#endif
