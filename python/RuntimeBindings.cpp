// dropforge._runtime: the C API for Python. The package's Python half gives it its manners.

#include "dropforge/runtime.h"

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <mutex>

namespace nb = nanobind;

namespace {

struct Error : std::runtime_error {
  using runtime_error::runtime_error;
};

/// A long message may have been cut in the middle of a character.
nb::str decode(const char *text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text, Py_ssize_t(std::strlen(text)), "replace"));
}

void check(DfStatus status, const DfError &error) {
  if (status != DF_OK)
    throw Error(decode(error.message).c_str());
}

// Arrays cross as plain bytes, since nanobind cannot take every type that NumPy can hold.
using InputBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using OutputBytes = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;
using Input = std::tuple<std::string, int, std::vector<int64_t>, InputBytes>;
using Output = std::tuple<std::vector<int64_t>, OutputBytes>;

class Session {
public:
  Session(const nb::bytes &path, int threads) {
    DfError error;
    DfModule *loaded = nullptr;
    check(df_module_load(path.c_str(), &loaded, &error), error);
    module.reset(loaded);
    DfSession *created = nullptr;
    check(df_session_create(loaded, threads, &created, &error), error);
    session.reset(created);
  }

  /// A name, type name, shape and whether it is optional, for each input or output.
  nb::list describe(bool inputs) const {
    nb::list specs;
    while (const DfTensorSpec *spec =
               (inputs ? df_module_input : df_module_output)(module.get(), specs.size())) {
      nb::list shape;
      for (size_t axis = 0; axis < spec->rank; ++axis)
        shape.append(spec->shape[axis] < 0 ? nb::object(decode(spec->dim_names[axis]))
                                           : nb::int_(spec->shape[axis]));
      specs.append(nb::make_tuple(decode(spec->name), df_element_name(spec->type), shape,
                                  spec->is_optional != 0));
    }
    return specs;
  }

  void setSeed(uint64_t seed, uint32_t stream) { df_session_set_seed(session.get(), seed, stream); }
  uint64_t getSeed() const { return df_session_seed(session.get()); }

  std::vector<Output> run(const std::vector<Input> &inputs) {
    std::vector<DfTensor> tensors;
    tensors.reserve(inputs.size());
    for (const auto &[name, type, shape, bytes] : inputs)
      tensors.push_back(
          {name.c_str(), DfElementType(type), shape.size(), shape.data(), bytes.data()});

    std::unique_lock lock(mutex, std::defer_lock);
    DfError error;
    DfStatus status = DF_OK;
    {
      nb::gil_scoped_release release;
      lock.lock();
      status = df_session_run(session.get(), tensors.data(), tensors.size(), &error);
    }
    check(status, error);
    std::vector<Output> outputs;
    while (const DfTensor *tensor = df_session_output(session.get(), outputs.size()))
      outputs.push_back(takeOutput(*tensor, outputs.size()));
    return outputs;
  }

private:
  Output takeOutput(const DfTensor &tensor, size_t index) {
    DfBuffer *buffer = df_session_take_output(session.get(), index);
    if (!buffer)
      throw std::bad_alloc();
    nb::capsule owner(
        buffer, [](void *taken) noexcept { df_buffer_release(static_cast<DfBuffer *>(taken)); });
    std::vector<int64_t> shape(tensor.shape, tensor.shape + tensor.rank);
    size_t bytes = df_element_size(tensor.type);
    for (int64_t size : shape)
      bytes *= size;
    return {shape, OutputBytes(const_cast<void *>(tensor.data), {bytes}, owner)};
  }

  std::unique_ptr<DfModule, void (*)(DfModule *)> module = {nullptr, df_module_release};
  std::unique_ptr<DfSession, void (*)(DfSession *)> session = {nullptr, df_session_release};
  std::mutex mutex; ///< Python threads may share a session, and take turns.
};

} // namespace

NB_MODULE(_runtime, extension) {
  nb::exception<Error> error(extension, "Error");
  error.attr("__module__") = "dropforge";
  error.attr("__doc__") = "A model, a module or an input was refused, or a run failed.";
  extension.attr("VERSION") = DROPFORGE_VERSION;

  nb::dict elementTypes;
  for (int type = DF_FLOAT32; type <= DF_BFLOAT16; ++type)
    if (const char *name = df_element_name(DfElementType(type)))
      elementTypes[name] = type;
  extension.attr("ELEMENT_TYPES") = elementTypes;

  nb::class_<Session>(extension, "Session")
      .def(nb::init<const nb::bytes &, int>())
      .def("describe", &Session::describe)
      .def("set_seed", &Session::setSeed)
      .def("get_seed", &Session::getSeed)
      .def("run", &Session::run);
}
