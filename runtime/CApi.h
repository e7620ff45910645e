// The handles that the functions of runtime.h share.

#ifndef DROPFORGE_RUNTIME_CAPI_H
#define DROPFORGE_RUNTIME_CAPI_H

#include "runtime/Execution/Session.h"
#include "runtime/Failure.h"

struct DfModule : std::shared_ptr<const dropforge::runtime::Module> {};
struct DfSession : dropforge::runtime::Session {
  using Session::Session;
};

#endif
