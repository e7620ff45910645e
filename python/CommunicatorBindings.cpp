#include "python/CommunicatorBindings.h"

#include <nanobind/stl/optional.h>

#include <utility>

namespace dropforge::python {

Communicator::Communicator(std::optional<uintptr_t> handle, double timeout) {
  callLocked(mutex, df_communicator_create, handle ? &*handle : nullptr, timeout, &communicator);
}

DfCommunicator *Communicator::get() const {
  if (!communicator)
    throw RuntimeFailure(DF_INVALID_ARGUMENT, "the communicator is closed");
  return communicator;
}

void Communicator::close() {
  DfCommunicator *closing = std::exchange(communicator, nullptr);
  nb::gil_scoped_release release;
  std::scoped_lock lock(mutex);
  df_communicator_release(closing);
}

/// Binds a function of the C API that takes a communicator and a text.
template <auto Function>
static void callWithText(const Communicator &self, const char *text) {
  callLocked(Communicator::mutex, Function, self.get(), text);
}

void bindCommunicator(nb::module_ &extension) {
  extension.attr("DEFAULT_TIMEOUT") = DF_DEFAULT_TIMEOUT;
  extension.def("count_launcher_ranks", df_launcher_ranks);
  nb::class_<Communicator>(extension, "Communicator")
      .def(nb::init<std::optional<uintptr_t>, double>(), nb::arg().none(), nb::arg())
      .def("get_rank", [](const Communicator &self) { return df_communicator_rank(self.get()); })
      .def("get_size", [](const Communicator &self) { return df_communicator_size(self.get()); })
      .def("share",
           [](const Communicator &self, size_t count) {
             size_t first = 0, end = 0;
             df_communicator_share(self.get(), count, &first, &end);
             return std::tuple(first, end);
           })
      .def("sum",
           [](const Communicator &self, std::vector<double> values) {
             callLocked(Communicator::mutex, df_communicator_sum, self.get(), values.data(),
                        values.size());
             return values;
           })
      .def("agree", callWithText<df_communicator_agree>)
      .def("refuse", callWithText<df_communicator_refuse>)
      .def("set_timeout",
           [](const Communicator &self, double seconds) {
             callLocked(Communicator::mutex, df_communicator_set_timeout, self.get(), seconds);
           })
      .def("leave", callWithText<df_communicator_leave>)
      .def("close", &Communicator::close);
}

} // namespace dropforge::python
