// The extension dropforge._runtime, which wraps the runtime's C API.

#include "lib/Support/Arrays/Conversion.h"
#include "lib/Support/Arrays/Elements.h"
#include "lib/Support/PendingFile.h"
#include "python/Bindings.h"

#include <nanobind/stl/optional.h>

namespace dropforge::python {

static void copyAtomically(const nb::bytes &source, const nb::bytes &destination) {
  try {
    PendingFile file(destination.c_str());
    std::error_code error;
    std::filesystem::copy_file(source.c_str(), file.getPath(),
                               std::filesystem::copy_options::overwrite_existing, error);
    errno = error.value();
    file.finish(/*isComplete=*/!error);
    file.commit();
  } catch (const std::system_error &error) {
    throw RuntimeFailure(DF_FILE_FAILED, error.what());
  }
}

SessionBase::SessionBase(const nb::bytes &path) {
  DfModule *loaded = nullptr;
  call(df_module_load, path.c_str(), &loaded);
  module.reset(loaded);
}

static nb::tuple describeTensor(const DfTensorSpec &spec) {
  nb::list shape;
  for (size_t axis = 0; axis < spec.rank; ++axis)
    shape.append(spec.shape[axis] < 0 ? nb::object(decode(spec.dim_names[axis]))
                                      : nb::int_(spec.shape[axis]));
  return nb::make_tuple(decode(spec.name), df_element_name(spec.type), shape,
                        spec.is_optional != 0);
}

nb::list SessionBase::describe(const DfTensorSpec *(*find)(const DfModule *, size_t)) const {
  nb::list specs;
  while (const DfTensorSpec *spec = find(module.get(), specs.size()))
    specs.append(describeTensor(*spec));
  return specs;
}

nb::dict SessionBase::getMetadata() const {
  nb::dict metadata;
  for (size_t index = 0; const DfMetadata *entry = df_module_metadata(module.get(), index); ++index)
    metadata[decode(entry->key)] = decode(entry->value);
  return metadata;
}

namespace {

/// Raises a `RuntimeFailure` as a `dropforge.Error`, whose code is the name of its status.
void translateFailure(const std::exception_ptr &exception, void *) {
  constexpr std::array codes = {"ok",
                                "invalid-module",
                                "invalid-argument",
                                "run-failed",
                                "out-of-resources",
                                "not-finite",
                                "file-failed",
                                "device-failed",
                                "ranks-disagree",
                                "communication-failed",
                                "cancelled",
                                "busy"};
  static_assert(codes.size() == DF_BUSY + 1);
  try {
    std::rethrow_exception(exception);
  } catch (const RuntimeFailure &failure) {
    nb::object error = getDiagnosticsClass("Error");
    nb::tuple fixes = failure.fix ? toPython({&*failure.fix, 1}) : nb::tuple();
    PyErr_SetObject(error.ptr(),
                    error(decode(failure.what()), codes[failure.status], nb::none(), fixes).ptr());
  }
}

/// Converts the elements of the input called `name`, by the rules that the commands use too.
void convertInput(const std::string &name, const InputBytes &source, int from,
                  const MutableBytes &target, int to) {
  try {
    nb::gil_scoped_release release;
    convertElements({reinterpret_cast<const char *>(source.data()), source.size()},
                    DfElementType(from), reinterpret_cast<char *>(target.data()),
                    DfElementType(to));
  } catch (const std::runtime_error &error) {
    throw RuntimeFailure(DF_INVALID_ARGUMENT, "input " + text::quote(name) + ": " + error.what());
  }
}

/// Views a bfloat16 DLPack tensor as an array of uint16, since NumPy cannot import that type.
/// Returns None for any other tensor.
nb::object viewBfloat16(nb::handle tensor) {
  nb::ndarray<nb::ro, nb::device::cpu> array;
  if (!nb::try_cast(tensor, array, /*convert=*/false) ||
      array.dtype().code != uint8_t(nb::dlpack::dtype_code::Bfloat))
    return nb::none();
  std::vector<size_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  return nb::cast(nb::ndarray<nb::numpy, const uint16_t>(
      static_cast<const uint16_t *>(array.data()), shape.size(), shape.data(), tensor,
      array.stride_ptr()));
}

class Session : public SessionBase {
public:
  Session(const nb::bytes &path, int threads, const std::optional<nb::bytes> &checkpoint,
          bool isUntrained)
      : SessionBase(path) {
    if (checkpoint)
      call(df_session_create_from_checkpoint, module.get(), threads, checkpoint->c_str(), &session);
    else if (isUntrained || !df_module_info(module.get())->optimizer)
      call(df_session_create_untrained, module.get(), threads, &session);
    else
      throw RuntimeFailure(
          DF_INVALID_ARGUMENT,
          "the module trains, and holds only its initial weights; pass checkpoint=PATH for "
          "the trained ones, or untrained=True");
    allowsConcurrentRuns = getGpu() < 0 && !df_module_state(module.get(), 0);
  }
  ~Session() { df_session_release(session); }

  void setSeed(uint64_t seed, uint32_t stream) { df_session_set_seed(session, seed, stream); }
  uint64_t getSeed() const { return df_session_seed(session); }
  int getThreads() const { return df_session_threads(session); }

  /// For each state, its tensor's description, its output's name and its growing axis.
  nb::list describeStates() const {
    nb::list specs;
    while (const DfStateSpec *spec = df_module_state(module.get(), specs.size()))
      specs.append(
          nb::make_tuple(describeTensor(spec->tensor), decode(spec->output), spec->growing_axis));
    return specs;
  }

  void reset() {
    nb::gil_scoped_release release;
    std::scoped_lock lock(*mutex);
    df_session_reset(session);
  }

  void rewind(int64_t length) { call(df_session_rewind, session, length); }

  /// All states are read under one lock, so that another thread's run cannot come between them.
  std::vector<Output> getState() {
    std::unique_lock lock(*mutex, std::defer_lock);
    {
      nb::gil_scoped_release release;
      lock.lock();
    }
    std::vector<Output> values;
    while (const DfTensor *state = df_session_state(session, values.size())) {
      size_t size = df_tensor_size(state);
      void *data = ::operator new(size);
      nb::capsule owner(data, [](void *bytes) noexcept { ::operator delete(bytes); });
      DfError error;
      if (DfStatus status = df_session_get_state(session, state->name, data, size, &error))
        throw RuntimeFailure::fromLastCall(status, error, spellAsKeyword);
      values.emplace_back(getShape(*state), OutputBytes(data, {size}, owner));
    }
    return values;
  }

  void setState(const std::vector<Input> &values) {
    std::vector<DfTensor> tensors = toTensors(values);
    call(df_session_set_state, session, tensors.data(), tensors.size());
  }
};

} // namespace
} // namespace dropforge::python

NB_MODULE(_runtime, extension) {
  using namespace dropforge::python;
  nb::register_exception_translator(translateFailure);
  extension.attr("VERSION") = DROPFORGE_VERSION;
  extension.attr("CAN_TRAIN") = bool(DROPFORGE_TRAINING);

  nb::dict elementTypes;
  for (const dropforge::Element &element : dropforge::elements)
    elementTypes[element.name] = int(element.type);
  extension.attr("ELEMENT_TYPES") = elementTypes;

  extension.def(
      "has_gpu", [] { return df_gpu_check(nullptr) == DF_OK; },
      nb::call_guard<nb::gil_scoped_release>());
  extension.def("copy_atomically", &copyAtomically);
  extension.def("is_convertible", [](int from, int to) {
    return dropforge::isConvertible(DfElementType(from), DfElementType(to));
  });
  extension.def("convert_input", &convertInput);
  extension.def("describe_unknown", [](const std::string &kind, const std::string &name,
                                       const std::vector<std::string> &known) {
    return dropforge::text::describeUnknown(kind, name, known);
  });
  extension.def("view_bfloat16", &viewBfloat16);

  nb::class_<StopFlag>(extension, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const StopFlag &self) { return self.isSet.load(); },
          [](StopFlag &self, bool value) { self.isSet = value; });
  nb::class_<SessionBase>(extension, "SessionBase")
      .def("describe_inputs",
           [](const SessionBase &self) { return self.describe(df_module_input); })
      .def("describe_outputs",
           [](const SessionBase &self) { return self.describe(df_module_output); })
      .def("describe_batch",
           [](const SessionBase &self) { return self.describe(df_module_batch_input); })
      .def("get_cpu", &SessionBase::getCpu)
      .def("get_metadata", &SessionBase::getMetadata)
      .def("get_gpu", &SessionBase::getGpu)
      .def("set_cuda_graphs", &SessionBase::setCudaGraphs)
      .def("get_graph_counts", &SessionBase::getGraphCounts)
      .def("run", &SessionBase::run, nb::arg(), nb::arg().noconvert(), nb::arg().none())
      .def("run_on_gpu", &SessionBase::runOnGpu, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  nb::class_<Session, SessionBase>(extension, "Session")
      .def(nb::init<const nb::bytes &, int, const std::optional<nb::bytes> &, bool>(), nb::arg(),
           nb::arg(), nb::arg().none(), nb::arg())
      .def("set_seed", &Session::setSeed)
      .def("get_seed", &Session::getSeed)
      .def("get_threads", &Session::getThreads)
      .def("describe_states", &Session::describeStates)
      .def("reset", &Session::reset)
      .def("rewind", &Session::rewind)
      .def("get_state", &Session::getState)
      .def("set_state", &Session::setState);
  bindDlpackSession(extension);
  bindGpuMemory(extension);
  bindGpuOutput(extension);
  if constexpr (DROPFORGE_TRAINING)
    bindTrainer(extension);
}
