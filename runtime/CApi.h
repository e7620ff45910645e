// What the functions of runtime.h share. No exception passes them.

#ifndef DROPFORGE_RUNTIME_CAPI_H
#define DROPFORGE_RUNTIME_CAPI_H

#include "runtime/Failure.h"
#include "runtime/Session.h"

#include <cstdio>

struct DfModule : std::shared_ptr<const dropforge::runtime::Module> {};
struct DfSession : dropforge::runtime::Session {
  using Session::Session;
};

namespace dropforge::runtime {

/// Runs `action`, and turns what it throws into a status and a message.
DfStatus guard(DfError *error, bool hasArguments, auto action) {
  auto report = [&](DfStatus status, const char *message) {
    if (error)
      std::snprintf(error->message, sizeof error->message, "%s", message);
    return status;
  };
  if (!hasArguments)
    return report(DF_INVALID_ARGUMENT, "a required argument is NULL");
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

} // namespace dropforge::runtime

#endif
