// The handle of a communicator, which its trainers share.

#ifndef DROPFORGE_RUNTIME_DISTRIBUTED_CAPI_H
#define DROPFORGE_RUNTIME_DISTRIBUTED_CAPI_H

#include "runtime/Distributed/Communicator.h"

struct DfCommunicator : std::shared_ptr<dropforge::runtime::Communicator> {};

#endif
