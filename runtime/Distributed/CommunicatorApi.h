// The C API's handle of a communicator, and error handling for its collective functions.

#ifndef DROPFORGE_RUNTIME_DISTRIBUTED_COMMUNICATORAPI_H
#define DROPFORGE_RUNTIME_DISTRIBUTED_COMMUNICATORAPI_H

#include "runtime/Distributed/Communicator.h"

/// The communicator's trainers share its ownership.
struct DfCommunicator : std::shared_ptr<dropforge::runtime::Communicator> {};

namespace dropforge::runtime {

/// `catchAsStatus` for a collective function. A missing argument fails through a rendezvous, since
/// the other `ranks` would otherwise wait for this one. `ranks` may be null.
DfStatus catchOnAllRanks(Communicator *ranks, DfError *error, bool hasArguments,
                         const auto &action) {
  if (ranks && !hasArguments)
    return catchAsStatus(error, true, [&] {
      ranks->rendezvous("", [] { fail(DF_INVALID_ARGUMENT, missingArgument); });
    });
  return catchAsStatus(error, hasArguments, action);
}

inline Communicator *getRanks(DfCommunicator *handle) { return handle ? handle->get() : nullptr; }

} // namespace dropforge::runtime

#endif
