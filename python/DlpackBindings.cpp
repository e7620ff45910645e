// A session that exchanges DLPack tensors with another framework, and runs on that one's threads.

#include "python/Bindings.h"

#include <algorithm>

namespace dropforge::python {
namespace {

using Code = nb::dlpack::dtype_code;
using DenseTensor = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

constexpr nb::dlpack::dtype makeType(Code code, uint8_t bits) { return {uint8_t(code), bits, 1}; }

using TypePair = std::pair<DfElementType, nb::dlpack::dtype>;
constexpr auto types = std::to_array<TypePair>({
    {DF_FLOAT32, makeType(Code::Float, 32)},
    {DF_FLOAT64, makeType(Code::Float, 64)},
    {DF_FLOAT16, makeType(Code::Float, 16)},
    {DF_BFLOAT16, makeType(Code::Bfloat, 16)},
    {DF_INT8, makeType(Code::Int, 8)},
    {DF_INT16, makeType(Code::Int, 16)},
    {DF_INT32, makeType(Code::Int, 32)},
    {DF_INT64, makeType(Code::Int, 64)},
    {DF_UINT8, makeType(Code::UInt, 8)},
    {DF_UINT16, makeType(Code::UInt, 16)},
    {DF_UINT32, makeType(Code::UInt, 32)},
    {DF_UINT64, makeType(Code::UInt, 64)},
    {DF_BOOL, makeType(Code::Bool, 8)},
});

/// The pair that has `type` in the given `column`. `name` is the tensor's, for the error.
const TypePair &findType(const char *name, const auto &type, auto column) {
  const auto *found = std::ranges::find(types, type, column);
  if (found == types.end())
    throw RuntimeFailure(DF_INVALID_ARGUMENT,
                         "the type of " + text::quote(name) + " cannot be passed through DLPack");
  return *found;
}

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
      tensors.push_back({spec->name, findType(spec->name, input.dtype(), &TypePair::second).first,
                         input.ndim(), input.shape_ptr(), input.data()});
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
      outputs.emplace_back(const_cast<void *>(output->data), shape.size(), shape.data(),
                           takeBuffer(outputs.size()), nullptr,
                           findType(output->name, output->type, &TypePair::first).second,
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
