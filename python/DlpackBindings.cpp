// A session that exchanges DLPack tensors with another framework, and runs on that one's threads.

#include "python/Bindings.h"

#include <bit>

namespace dropforge::python {
namespace {

using DenseTensor = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

class DlpackSession : public SessionBase {
public:
  /// `parallel` is the address of a `DfParallel`.
  DlpackSession(const nb::bytes &path, uintptr_t parallel)
      : SessionBase(path), parallel(std::bit_cast<DfParallel>(parallel)) {
    call(df_session_create, module.get(), 1, &session);
  }
  ~DlpackSession() { df_session_release(session); }

  bool isRandom() const { return df_module_info(module.get())->resource_count > 0; }

  /// Takes the inputs in the module's order, and draws the random numbers that `seed` decides.
  std::vector<nb::ndarray<>> runWith(const std::vector<DenseTensor> &inputs, uint64_t seed,
                                     int threads) {
    std::vector<DfTensor> tensors;
    for (const DenseTensor &input : inputs) {
      const DfTensorSpec *spec = df_module_input(module.get(), tensors.size());
      if (!spec)
        throw RuntimeFailure(DF_INVALID_ARGUMENT, "the module has fewer inputs than were given");
      tensors.push_back({spec->name, fromDlpack(spec->name, input.dtype()), input.ndim(),
                         input.shape_ptr(), input.data()});
    }
    // The seed is set under the run's lock, since another thread may run with another one.
    auto start = [&](DfError *error) {
      if (threads != df_session_threads(session))
        if (DfStatus status = df_session_borrow_threads(session, parallel, threads, error))
          return status;
      df_session_set_seed(session, seed, 0);
      return df_session_run(session, tensors.data(), tensors.size(), error);
    };
    std::unique_lock lock = call(&start);
    std::vector<nb::ndarray<>> outputs;
    while (const DfTensor *output = df_session_output(session, outputs.size())) {
      std::vector<size_t> shape(output->shape, output->shape + output->rank);
      DfBuffer *buffer = df_session_take_output(session, outputs.size());
      if (!buffer)
        throw std::bad_alloc();
      outputs.emplace_back(const_cast<void *>(output->data), shape.size(), shape.data(),
                           toOwner(buffer), nullptr, toDlpack(output->name, output->type),
                           nb::device::cpu::value);
    }
    return outputs;
  }

private:
  DfParallel parallel;
};

} // namespace

void bindDlpackSession(nb::module_ &extension) {
  // PyTorch never frees its compiled graphs, so nanobind would list their sessions at each exit.
  nb::set_leak_warnings(false);
  nb::class_<DlpackSession, SessionBase>(extension, "DlpackSession")
      .def(nb::init<const nb::bytes &, uintptr_t>())
      .def("is_random", &DlpackSession::isRandom)
      .def("run_with", &DlpackSession::runWith, nb::arg().noconvert(), nb::arg(), nb::arg());
}

} // namespace dropforge::python
