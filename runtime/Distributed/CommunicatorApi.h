// The handle of a communicator, which its trainers share.

#ifndef DROPFORGE_RUNTIME_DISTRIBUTED_COMMUNICATORAPI_H
#define DROPFORGE_RUNTIME_DISTRIBUTED_COMMUNICATORAPI_H

#include "runtime/Distributed/Communicator.h"

struct DfCommunicator : std::shared_ptr<dropforge::runtime::Communicator> {};

namespace dropforge::runtime {

/// `guard` for a collective call, which a missing argument must fail on all `ranks`, if any.
DfStatus guardTogether(Communicator *ranks, DfError *error, bool hasArguments, const auto &action) {
  if (ranks && !hasArguments)
    return guard(error, true,
                 [&] { ranks->meet("", [] { fail(DF_INVALID_ARGUMENT, missingArgument); }); });
  return guard(error, hasArguments, action);
}

inline Communicator *getRanks(DfCommunicator *handle) { return handle ? handle->get() : nullptr; }

} // namespace dropforge::runtime

#endif
