// In place of Mpi.cpp, for a build that found no headers of Open MPI.

#include "runtime/Distributed/Network.h"
#include "runtime/Failure.h"

namespace dropforge::runtime {

bool isMpiRunning() { return false; }

std::unique_ptr<Network> openMpi(const void *) {
  fail(DF_COMMUNICATION_FAILED, "this Dropforge was built without MPI; build it again where the "
                                "headers of Open MPI are, as from libopenmpi-dev");
}

} // namespace dropforge::runtime
