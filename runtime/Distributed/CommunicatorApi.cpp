// The functions of runtime.h for communicators.

#include "runtime/Distributed/CommunicatorApi.h"

#include "runtime/Distributed/Launcher.h"

#include <algorithm>

using namespace dropforge::runtime;

int df_launcher_ranks() {
  std::optional<Launcher> launcher = findLauncher();
  return launcher ? launcher->ranks.value_or(1) : 1;
}

DfStatus df_communicator_create(const void *mpi_communicator, double timeout,
                                DfCommunicator **communicator, DfError *error) {
  return catchAsStatus(error, communicator, [&] {
    *communicator = new DfCommunicator{std::make_shared<Communicator>(mpi_communicator, timeout)};
  });
}

void df_communicator_release(DfCommunicator *communicator) {
  if (communicator)
    (*communicator)->leaveQuietly();
  delete communicator;
}

DfStatus df_communicator_set_timeout(DfCommunicator *communicator, double timeout, DfError *error) {
  return catchAsStatus(error, communicator, [&] { (*communicator)->setTimeout(timeout); });
}

int df_communicator_rank(const DfCommunicator *communicator) { return (*communicator)->getRank(); }
int df_communicator_size(const DfCommunicator *communicator) { return (*communicator)->getSize(); }

void df_communicator_share(const DfCommunicator *communicator, size_t count, size_t *first,
                           size_t *end) {
  size_t rank = (*communicator)->getRank(), size = (*communicator)->getSize();
  *first = count / size * rank + std::min(rank, count % size);
  *end = *first + count / size + (rank < count % size);
}

DfStatus df_communicator_agree(DfCommunicator *communicator, const char *claims, DfError *error) {
  return catchOnAllRanks(getRanks(communicator), error, communicator && claims,
                         [&] { (*communicator)->rendezvous(claims); });
}

DfStatus df_communicator_sum(DfCommunicator *communicator, double *values, size_t count,
                             DfError *error) {
  return catchOnAllRanks(
      getRanks(communicator), error, communicator && (values || count == 0), [&] {
        // A short list fits in the rendezvous itself, which saves an allreduce.
        Communicator::Numbers few = {};
        size_t carried = count <= few.size() ? count : 0;
        std::copy_n(values, carried, few.begin());
        few = (*communicator)
                  ->rendezvousAndReduce("is adding up a list of " + std::to_string(count),
                                        [&] { return few; });
        std::copy_n(few.begin(), carried, values);
        (*communicator)->allReduce({values + carried, count - carried});
      });
}

DfStatus df_communicator_refuse(DfCommunicator *communicator, const char *reason, DfError *error) {
  return catchOnAllRanks(getRanks(communicator), error, communicator && reason,
                         [&] { (*communicator)->refuse(reason, /*isLeaving=*/false); });
}

DfStatus df_communicator_leave(DfCommunicator *communicator, const char *reason, DfError *error) {
  return catchAsStatus(error, communicator, [&] {
    reason ? (*communicator)->refuse(reason, /*isLeaving=*/true) : (*communicator)->leave();
  });
}
