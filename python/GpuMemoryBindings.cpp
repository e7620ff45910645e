// Memory on a GPU that Python knows by its address, as ONNX Runtime's IO binding does.

#include "python/Bindings.h"

#include <bit>

namespace dropforge::python {

static void call(auto function, auto... arguments) {
  DfError error;
  nb::gil_scoped_release release;
  if (DfStatus status = function(arguments..., &error))
    throw RuntimeFailure::fromLastCall(status, error, spellAsKeyword);
}

/// The address, and an object that frees the memory when it is dropped.
static nb::tuple allocate(size_t size) {
  void *data = nullptr;
  call(df_gpu_allocate, size, &data);
  nb::capsule owner(data, [](void *allocated) noexcept { df_gpu_free(allocated); });
  return nb::make_tuple(std::bit_cast<uintptr_t>(data), owner);
}

static void copy(uintptr_t to, bool isToGpu, uintptr_t from, bool isFromGpu, size_t size) {
  call(df_gpu_copy, std::bit_cast<void *>(to), isToGpu ? DF_GPU_MEMORY : DF_HOST_MEMORY,
       std::bit_cast<const void *>(from), isFromGpu ? DF_GPU_MEMORY : DF_HOST_MEMORY, size);
}

/// An object whose `__dlpack__` gives the capsule of a dense tensor. It keeps `owner` alive.
static nb::ndarray<nb::array_api> view(uintptr_t address, int type,
                                       const std::vector<size_t> &shape, nb::handle owner) {
  return {std::bit_cast<void *>(address),
          shape.size(),
          shape.data(),
          owner,
          nullptr,
          toDlpack("OrtValue", DfElementType(type)),
          nb::device::cuda::value};
}

/// The address, the type's name and the shape of a DLPack tensor, and an object that keeps it
/// alive.
static nb::tuple locate(nb::handle capsule) {
  using Dense = nb::ndarray<nb::ro, nb::c_contig>;
  Dense tensor;
  if (!nb::try_cast(capsule, tensor, /*convert=*/false))
    throw RuntimeFailure(DF_INVALID_ARGUMENT, "an OrtValue's tensor must be contiguous");
  nb::capsule owner(new Dense(tensor),
                    [](void *held) noexcept { delete static_cast<Dense *>(held); });
  return nb::make_tuple(std::bit_cast<uintptr_t>(tensor.data()),
                        df_element_name(fromDlpack("OrtValue", tensor.dtype())),
                        std::vector(tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()), owner);
}

void bindGpuMemory(nb::module_ &extension) {
  extension.def("allocate_on_gpu", &allocate);
  extension.def("copy_memory", &copy);
  extension.def("wait_for_gpu", [] { call(df_gpu_wait); });
  extension.def("view_gpu_memory", &view, nb::rv_policy::reference);
  extension.def("locate_on_gpu", &locate);
}

} // namespace dropforge::python
