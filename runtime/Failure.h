// Error handling. The runtime throws `Failure`s, and each function of the C API catches them.

#ifndef DROPFORGE_RUNTIME_FAILURE_H
#define DROPFORGE_RUNTIME_FAILURE_H

#include "dropforge/Diagnostics.h"
#include "dropforge/runtime.h"
#include "lib/Support/Text.h"

#include <cstdio>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string_view>

namespace dropforge::runtime {

struct Failure : std::runtime_error {
  Failure(DfStatus status, const std::string &message, DfFixIt fix = {})
      : runtime_error(message), status(status), fix(fix) {}
  DfStatus status;
  DfFixIt fix; ///< Its `option` is null if the message suggests none.
};

/// What `df_last_fix_it` returns.
inline thread_local DfFixIt lastFixIt = {};

/// A part of the message of `fail` that names a compiler option which would help.
constexpr DfFixIt fixIt(OptionId option, const char *value = "") {
  return {getOptionName(option), value, 0, 0};
}

/// Joins the parts of a message, and notes where it spells a fix-it.
struct FailureText {
  void add(const auto &part) { text << part; }
  void add(const DfFixIt &part) {
    fix = part;
    fix.offset = text.view().size();
    text << "the option '" << fix.option << (*fix.value ? "' set to " : "'") << fix.value;
    fix.length = text.view().size() - fix.offset;
  }

  std::ostringstream text;
  DfFixIt fix = {};
};

/// Throws a `Failure` whose message is the concatenation of the `parts`.
template <typename... Parts>
[[noreturn]] void fail(DfStatus status, const Parts &...parts) {
  FailureText message;
  (message.add(parts), ...);
  throw Failure(status, message.text.str(), message.fix);
}

constexpr const char *missingArgument = "a required argument is NULL";

/// Runs `action`, and turns what it throws into a status, and a message in `error` unless that is
/// null. `hasArguments` is the caller's test that no required pointer is NULL. If it is false, the
/// action does not run, and the status is `DF_INVALID_ARGUMENT`.
DfStatus catchAsStatus(DfError *error, bool hasArguments, const auto &action) {
  auto report = [&](DfStatus status, const char *message, DfFixIt fix = {}) {
    lastFixIt = fix;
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
    return report(failure.status, failure.what(), failure.fix);
  } catch (const std::bad_alloc &) {
    return report(DF_OUT_OF_RESOURCES, "out of memory");
  } catch (const std::exception &exception) {
    return report(DF_OUT_OF_RESOURCES, exception.what());
  }
}

/// Runs `action` where a failure cannot be reported, as in a destructor.
void ignoreFailure(const auto &action) { catchAsStatus(nullptr, true, action); }

/// Runs `action`, and gives DF_FILE_FAILED to the plain exceptions of the file formats' code.
void catchFileErrors(const auto &action) {
  try {
    action();
  } catch (const Failure &) {
    throw;
  } catch (const std::runtime_error &error) {
    fail(DF_FILE_FAILED, text::printable(error.what()));
  }
}

using text::printable;
using text::quote;

/// Such as "[2, 3]".
inline std::string describeShape(std::span<const int64_t> shape) {
  std::string text;
  for (int64_t size : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

} // namespace dropforge::runtime

#endif
