// Converts Python's tensors for the C API, and exports outputs on a GPU through DLPack.

#include "python/Bindings.h"

#include <algorithm>
#include <bit>

namespace dropforge::python {
namespace {

using Code = nb::dlpack::dtype_code;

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
    {DF_FLOAT8_E4M3FN, makeType(Code::Float8_E4M3FN, 8)},
    {DF_FLOAT8_E4M3FNUZ, makeType(Code::Float8_E4M3FNUZ, 8)},
    {DF_FLOAT8_E5M2, makeType(Code::Float8_E5M2, 8)},
    {DF_FLOAT8_E5M2FNUZ, makeType(Code::Float8_E5M2FNUZ, 8)},
    {DF_FLOAT8_E8M0FNU, makeType(Code::Float8_E8M0FNU, 8)},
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

DfTensorView toView(const std::string &name, const auto &array) {
  return {{name.c_str(), fromDlpack(name.c_str(), array.dtype()), array.ndim(), array.shape_ptr(),
           array.data()},
          DF_GPU_MEMORY,
          array.stride_ptr()};
}

} // namespace

DfElementType fromDlpack(const char *name, nb::dlpack::dtype type) {
  return findType(name, type, &TypePair::second).first;
}

nb::dlpack::dtype toDlpack(const char *name, DfElementType type) {
  return findType(name, type, &TypePair::first).second;
}

std::vector<DfTensor> toTensors(const std::vector<Input> &inputs) {
  std::vector<DfTensor> tensors;
  tensors.reserve(inputs.size());
  for (const auto &[name, type, shape, bytes] : inputs)
    tensors.push_back(
        {name.c_str(), DfElementType(type), shape.size(), shape.data(), bytes.data()});
  return tensors;
}

Binding::Binding(const Feed &feed, const std::vector<Input> &targets) {
  const auto &[onHost, onGpu, stream] = feed;
  for (const DfTensor &tensor : toTensors(onHost))
    inputs.push_back({tensor, DF_HOST_MEMORY, nullptr});
  for (const auto &[name, array] : onGpu)
    inputs.push_back(toView(name, array));
  for (const DfTensor &tensor : toTensors(targets))
    outputs.push_back({tensor, DF_HOST_MEMORY, nullptr});
  binding = {inputs.data(),  inputs.size(),  outputs.data(),
             outputs.size(), DF_HOST_MEMORY, std::bit_cast<void *>(stream)};
}

Binding::Binding(const Feed &feed, const std::vector<GpuTarget> &targets) : Binding(feed) {
  for (const auto &[name, array] : targets)
    outputs.push_back(toView(name, array));
  binding.outputs = outputs.data();
  binding.output_count = outputs.size();
  binding.output_memory = DF_GPU_MEMORY;
}

namespace {

/// An output in a GPU's memory. It may outlive its session.
struct GpuOutput {
  /// An object whose `__dlpack__` gives the capsule. It keeps this output alive.
  nb::ndarray<nb::array_api> view() const {
    const DfTensor &tensor = *df_buffer_tensor(buffer.get());
    std::vector<size_t> sizes(tensor.shape, tensor.shape + tensor.rank);
    return {const_cast<void *>(tensor.data),
            sizes.size(),
            sizes.data(),
            nb::find(this),
            nullptr,
            toDlpack(tensor.name, tensor.type),
            nb::device::cuda::value,
            gpu};
  }

  void call(auto function, auto... arguments) const {
    std::mutex unshared; // A buffer's functions may be called from any thread.
    callLocked(unshared, function, buffer.get(), arguments...);
  }

  std::shared_ptr<DfBuffer> buffer;
  int gpu;
};

} // namespace

nb::list SessionBase::runOnGpu(const Feed &feed, const std::vector<GpuTarget> &targets, bool waits,
                               const StopFlag *stop) {
  nb::list outputs;
  for (auto &buffer : serve(*Binding(feed, targets).get(), waits, stop))
    outputs.append(buffer ? nb::cast(GpuOutput{std::move(buffer), getGpu()}) : nb::none());
  return outputs;
}

void bindGpuOutput(nb::module_ &extension) {
  nb::class_<GpuOutput>(extension, "GpuOutput")
      .def_prop_ro(
          "shape",
          [](const GpuOutput &self) { return getShape(*df_buffer_tensor(self.buffer.get())); })
      .def_ro("gpu", &GpuOutput::gpu)
      .def("view", &GpuOutput::view, nb::rv_policy::reference)
      .def("use_in_stream",
           [](const GpuOutput &self, uintptr_t stream) {
             self.call(df_buffer_use_in_stream, std::bit_cast<void *>(stream));
           })
      .def("read", [](const GpuOutput &self, const MutableBytes &bytes) {
        self.call(df_buffer_read, bytes.data(), bytes.size());
      });
}

} // namespace dropforge::python
