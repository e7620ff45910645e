// The class dropforge._runtime.Communicator, which wraps a `DfCommunicator`.

#ifndef DROPFORGE_PYTHON_COMMUNICATORBINDINGS_H
#define DROPFORGE_PYTHON_COMMUNICATORBINDINGS_H

#include "python/Bindings.h"

#include <optional>

namespace dropforge::python {

/// There is no destructor. Releasing a communicator is collective, and the ranks would collect
/// their garbage at different times, so only `close` releases it.
class Communicator {
public:
  /// `handle` is an `MPI_Comm`. Without one, the ranks are those of the launcher.
  Communicator(std::optional<uintptr_t> handle, double timeout);

  DfCommunicator *get() const;
  void close();

  /// Shared by all communicators and their trainers, since MPI serves one thread at a time.
  static inline std::mutex mutex;

private:
  DfCommunicator *communicator = nullptr;
};

void bindCommunicator(nb::module_ &extension);

} // namespace dropforge::python

#endif
