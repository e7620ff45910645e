// What the bindings of sessions and trainers share. The package's Python half gives them manners.

#ifndef DROPFORGE_PYTHON_BINDINGS_H
#define DROPFORGE_PYTHON_BINDINGS_H

#include "dropforge/runtime.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <mutex>

namespace dropforge::python {

namespace nb = nanobind;

struct Error : std::runtime_error {
  using runtime_error::runtime_error;
};

// Arrays cross as plain bytes, since nanobind cannot take every type that NumPy can hold.
using InputBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using OutputBytes = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;
using Input = std::tuple<std::string, int, std::vector<int64_t>, InputBytes>;
using Output = std::tuple<std::vector<int64_t>, OutputBytes>;

nb::str decode(const char *text);
std::vector<DfTensor> toTensors(const std::vector<Input> &inputs);

/// Calls a function of the C API without the GIL, and throws if it fails. It is then this thread's
/// turn for as long as the result lives.
template <typename Function, typename... Arguments>
std::unique_lock<std::mutex> callInTurn(std::mutex &turn, Function *function,
                                        Arguments... arguments) {
  std::unique_lock lock(turn, std::defer_lock);
  DfError error;
  DfStatus status = DF_OK;
  {
    nb::gil_scoped_release release;
    lock.lock();
    status = function(arguments..., &error);
  }
  if (status != DF_OK)
    throw Error(decode(error.message).c_str());
  return lock;
}

/// A module, and what runs it. Python threads may share one, and take turns.
class Runner {
public:
  explicit Runner(const nb::bytes &path);

  /// A name, type name, shape and whether it is optional, for each tensor that `find` gives.
  nb::list describe(const DfTensorSpec *(*find)(const DfModule *, size_t)) const;
  nb::dict getMetadata() const;
  std::vector<Output> run(const std::vector<Input> &inputs);

protected:
  template <typename Function, typename... Arguments>
  std::unique_lock<std::mutex> call(Function *function, Arguments... arguments) {
    return callInTurn(*turn, function, arguments...);
  }

  std::mutex *turn = &mutex;
  std::unique_ptr<DfModule, void (*)(DfModule *)> module = {nullptr, df_module_release};
  DfSession *session = nullptr;

private:
  Output takeOutput(const DfTensor &tensor, size_t index);

  std::mutex mutex;
};

void bindTrainer(nb::module_ &extension);

} // namespace dropforge::python

#endif
