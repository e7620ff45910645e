// The simulated cuDNN's graph API. The real library checks each descriptor and makes the plans,
// which it can do without a GPU if it is given a description of one. The stand-in keeps a shadow
// copy of all that was set, and computes from that.

#include "test/cuda/stand_in/Cudnn.h"

#include <algorithm>
#include <bit>
#include <memory>
#include <numeric>
#include <span>

namespace standin {
namespace {

/// The properties of an H100, except for its architecture. They were typed in, and not dumped from
/// a device.
constexpr std::string_view deviceDescription =
    R"("driverVer":13000,"cudaDeviceId":0,"multiProcessorCount":132,"warpSize":32,
"maxSharedMemoryPerBlock":49152,"maxSharedMemoryPerBlockOptin":232448,
"reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,"maxCtasPerSM":32,
"maxThreadsPerBlock":1024,"maxBlockSize":[1024,1024,64],"maxThreadsPerSM":2048,"regsPerBlock":65536,
"totalGlobalMem":85000000000,"smClockRateKHz":1980000,"l2CacheSize":52428800,
"maxGridSize":[2147483647,65535,65535],"memClockRateKHz":2619000,"pciDeviceId":0,"isTccDriver":0,
"memoryBusWidth":5120,"supportCoopLaunch":1,"deviceName":"NVIDIA H100 80GB HBM3"})";

using Sizes = std::vector<int64_t>;
using Name = cudnnBackendAttributeName_t;

/// The attributes that have been set on one of the real library's descriptors.
struct Shadow {
  const Shadow &operator[](Name name) const { return *parts.at(name); }
  int64_t get(Name name) const { return numbers.at(name).at(0); }

  cudnnBackendDescriptorType_t type;
  cudnnBackendDescriptor_t real;
  std::map<Name, Sizes> numbers = {};
  std::map<Name, double> scalars = {};
  std::map<Name, std::shared_ptr<Shadow>> parts = {};
};

std::map<cudnnBackendDescriptor_t, std::shared_ptr<Shadow>> shadows;

/// Sets an attribute of `descriptor` to the simulated GPU's description, in place of a handle.
cudnnStatus_t describeDevice(cudnnBackendDescriptor_t descriptor, Name name) {
  static std::map<int, cudnnBackendDescriptor_t> devices;
  cudnnBackendDescriptor_t &device = devices[getArchitecture()];
  if (!device) {
    std::string text = R"({"deviceVer":)" + std::to_string(10 * getArchitecture()) + ",";
    text += deviceDescription;
    REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device);
    REAL(cudnnBackendSetAttribute)(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                   CUDNN_TYPE_CHAR, int64_t(text.size() + 1), text.c_str());
    require(REAL(cudnnBackendFinalize)(device) == 0,
            "this cuDNN does not take the device's description");
  }
  return REAL(cudnnBackendSetAttribute)(descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                        static_cast<void *>(&device));
}

EXPORT(cudnnBackendCreateDescriptor,
       [](cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *descriptor) {
         cudnnStatus_t status = REAL(cudnnBackendCreateDescriptor)(type, descriptor);
         shadows[*descriptor] = std::make_shared<Shadow>(Shadow{type, *descriptor});
         return type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR
                    ? describeDevice(*descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP)
                    : status;
       });
EXPORT(cudnnBackendDestroyDescriptor, [](cudnnBackendDescriptor_t descriptor) {
  require(shadows.erase(descriptor) == 1, "the descriptor is not a live one");
  return REAL(cudnnBackendDestroyDescriptor)(descriptor);
});

EXPORT(cudnnBackendSetAttribute,
       [](cudnnBackendDescriptor_t descriptor, Name name, cudnnBackendAttributeType_t type,
          int64_t count, const void *values) {
         Shadow &shadow = *shadows.at(descriptor);
         if (type == CUDNN_TYPE_HANDLE) {
           require(*static_cast<const cudnnHandle_t *>(values), "there is no handle");
           return name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE
                      ? describeDevice(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP)
                      : CUDNN_STATUS_SUCCESS;
         }
         if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
           shadow.parts[name] = shadows.at(*static_cast<const cudnnBackendDescriptor_t *>(values));
         else if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR)
           shadow.numbers[name].assign(static_cast<const int64_t *>(values),
                                       static_cast<const int64_t *>(values) + count);
         else if (type == CUDNN_TYPE_FLOAT || type == CUDNN_TYPE_DOUBLE)
           shadow.scalars[name] = DeviceArray::readScalar(
               values, type == CUDNN_TYPE_FLOAT ? DeviceArray::Float : DeviceArray::Double);
         else
           shadow.numbers[name] = {*static_cast<const int *>(values)};
         return REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, values);
       });

EXPORT(cudnnBackendGetAttribute, [](cudnnBackendDescriptor_t descriptor, Name name,
                                    cudnnBackendAttributeType_t type, int64_t maxCount,
                                    int64_t *count, void *values) {
  cudnnStatus_t status =
      REAL(cudnnBackendGetAttribute)(descriptor, name, type, maxCount, count, values);
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS)
    for (cudnnBackendDescriptor_t found :
         std::span(static_cast<cudnnBackendDescriptor_t *>(values), std::min(maxCount, *count)))
      shadows.at(found)->parts = shadows.at(descriptor)->parts;
  if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && isPlanted("any_engine"))
    *count = 0;
  return status;
});

EXPORT(cudnnBackendFinalize, [](cudnnBackendDescriptor_t descriptor) {
  cudnnStatus_t status = REAL(cudnnBackendFinalize)(descriptor);
  if (status == CUDNN_STATUS_SUCCESS &&
      shadows.at(descriptor)->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    log("planned a convolution");
  return status;
});

bool hasNote(const Shadow &configuration, cudnnBackendNumericalNote_t note) {
  cudnnBackendDescriptor_t engine = nullptr;
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  int64_t count = 0;
  REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
  REAL(cudnnBackendGetAttribute)(configuration.real, CUDNN_ATTR_ENGINECFG_ENGINE,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                                 static_cast<void *>(&engine));
  REAL(cudnnBackendGetAttribute)(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                 CUDNN_TYPE_NUMERICAL_NOTE, int64_t(notes.size()), &count,
                                 notes.data());
  REAL(cudnnBackendDestroyDescriptor)(engine);
  return std::count(notes.begin(), notes.begin() + count, note) > 0;
}

struct Tensor {
  Tensor(const Shadow &shadow, const Shadow &pack)
      : sizes(shadow.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(shadow.numbers.at(CUDNN_ATTR_TENSOR_STRIDES)),
        type(toType(cudnnDataType_t(shadow.get(CUDNN_ATTR_TENSOR_DATA_TYPE)))),
        alignment(shadow.get(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)) {
    const Sizes &ids = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    size_t position = std::ranges::find(ids, shadow.get(CUDNN_ATTR_TENSOR_UNIQUE_ID)) - ids.begin();
    address =
        std::bit_cast<void *>(pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(position));
  }

  DeviceArray view() const {
    return {address, type,
            size_t(std::accumulate(sizes.begin(), sizes.end(), int64_t(1), std::multiplies())),
            alignment};
  }

  Sizes sizes, strides;
  DeviceArray::Type type;
  size_t alignment;
  void *address;
};

/// A convolution and its two gradients visit the same triples of an input, a filter and an output
/// element. They differ only in which of the three gets the product of the other two.
struct Convolution {
  enum Role : uint8_t { Image, Filter, Windows };
  using Offsets = std::array<int64_t, 3>;

  void compute(bool roundsToTf32) {
    for (Role role : {Image, Filter, Windows})
      values[role] = tensors[role].view().read(roundsToTf32);
    std::ranges::fill(values[result], 0);
    for (int64_t image = 0; image < tensors[Image].sizes[0]; ++image)
      slide(2, {image * tensors[Image].strides[0], 0, image * tensors[Windows].strides[0]});
    tensors[result].view().write(values[result]);
  }

  void slide(size_t axis, Offsets at) {
    if (axis == tensors[Image].sizes.size())
      return combineChannels(at);
    for (int64_t window = 0; window < tensors[Windows].sizes[axis]; ++window)
      for (int64_t tap = 0; tap < tensors[Filter].sizes[axis]; ++tap)
        if (int64_t position = window * stride[axis - 2] + tap * dilation[axis - 2] - low[axis - 2];
            position >= 0 && position < tensors[Image].sizes[axis])
          slide(axis + 1, {at[Image] + position * tensors[Image].strides[axis],
                           at[Filter] + tap * tensors[Filter].strides[axis],
                           at[Windows] + window * tensors[Windows].strides[axis]});
  }

  void combineChannels(Offsets at) {
    int64_t outputs = tensors[Filter].sizes[0], perGroup = tensors[Filter].sizes[1];
    int64_t outputsPerGroup = outputs / (tensors[Image].sizes[1] / perGroup);
    for (int64_t output = 0; output < outputs; ++output)
      for (int64_t channel = 0; channel < perGroup; ++channel) {
        std::array<double *, 3> element = {
            &values[Image][at[Image] + (output / outputsPerGroup * perGroup + channel) *
                                           tensors[Image].strides[1]],
            &values[Filter][at[Filter] + output * tensors[Filter].strides[0] +
                            channel * tensors[Filter].strides[1]],
            &values[Windows][at[Windows] + output * tensors[Windows].strides[1]]};
        *element[result] += *element[(result + 1) % 3] * *element[(result + 2) % 3];
      }
  }

  std::array<Tensor, 3> tensors;
  Role result;
  Sizes stride, dilation, low;
  std::array<std::vector<double>, 3> values = {};
};

Convolution readOperation(const Shadow &operation, const Shadow &pack) {
  auto read = [&](Convolution::Role result, Name x, Name w, Name y, Name settings, Name alpha,
                  Name beta) -> Convolution {
    const Shadow &window = operation[settings];
    require(window.get(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION,
            "this mode would flip the filter");
    require(operation.scalars.at(alpha) == 1 && operation.scalars.at(beta) == 0,
            "alpha and beta are not 1 and 0");
    return {{Tensor(operation[x], pack), Tensor(operation[w], pack), Tensor(operation[y], pack)},
            result,
            window.numbers.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES),
            window.numbers.at(CUDNN_ATTR_CONVOLUTION_DILATIONS),
            window.numbers.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS)};
  };
#define NAME(direction, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##name
#define READ(result, direction, x, w, y)                                                           \
  read(Convolution::result, NAME(direction, x), NAME(direction, w), NAME(direction, y),            \
       NAME(direction, CONV_DESC), NAME(direction, ALPHA), NAME(direction, BETA))
  if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
    return READ(Windows, FORWARD, X, W, Y);
  if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
    return READ(Image, BWD_DATA, DX, W, DY);
  return READ(Filter, BWD_FILTER, X, DW, DY);
}

EXPORT(cudnnBackendExecute, [](cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                               cudnnBackendDescriptor_t buffers) {
  const Shadow &configuration = (*shadows.at(plan))[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG],
               &pack = *shadows.at(buffers);
  require(!hasNote(configuration, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC),
          "the engine is not deterministic");
  require(!hasNote(configuration, CUDNN_NUMERICAL_NOTE_WINOGRAD) &&
              !hasNote(configuration, CUDNN_NUMERICAL_NOTE_FFT),
          "the engine spreads a NaN to outputs that do not depend on it");
  int64_t workspaceSize = 0, count = 0;
  require(REAL(cudnnBackendGetAttribute)(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                         CUDNN_TYPE_INT64, 1, &count, &workspaceSize) == 0,
          "the plan is not finalized");
  enqueue(handle->stream,
          [convolution = readOperation(
               configuration[CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH][CUDNN_ATTR_OPERATIONGRAPH_OPS],
               pack),
           roundsToTf32 = hasNote(configuration, CUDNN_NUMERICAL_NOTE_TENSOR_CORE),
           workspace = std::bit_cast<void *>(pack.get(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)),
           workspaceSize]() mutable {
            poison(workspace, workspaceSize);
            convolution.compute(roundsToTf32);
          });
});

} // namespace
} // namespace standin
