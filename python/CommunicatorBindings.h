// dropforge._runtime.Communicator

#ifndef DROPFORGE_PYTHON_COMMUNICATORBINDINGS_H
#define DROPFORGE_PYTHON_COMMUNICATORBINDINGS_H

#include "python/Bindings.h"

#include <optional>

namespace dropforge::python {

/// Only `close` releases it, since the ranks would collect their garbage at different times.
class Communicator {
public:
  /// `handle` is an `MPI_Comm`.
  Communicator(std::optional<uintptr_t> handle, double timeout);

  DfCommunicator *get() const;
  void close();

  /// For all communicators and their trainers, since MPI serves one thread at a time.
  static inline std::mutex turn;

private:
  DfCommunicator *communicator = nullptr;
};

void bindCommunicator(nb::module_ &extension);

} // namespace dropforge::python

#endif
