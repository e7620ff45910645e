// Defines the opaque handles of runtime.h that several files of the C API use.

#ifndef DROPFORGE_RUNTIME_CAPI_H
#define DROPFORGE_RUNTIME_CAPI_H

#include "runtime/Execution/Session.h"
#include "runtime/Failure.h"

struct DfModule : std::shared_ptr<const dropforge::runtime::Module> {};
struct DfSession : dropforge::runtime::Session {
  using Session::Session;
};

namespace dropforge::runtime {

/// Whether a binding is given, and has all of its arrays.
bool isComplete(const DfBinding *binding);

} // namespace dropforge::runtime

#endif
