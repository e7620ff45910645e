// The simulated cuDNN's descriptors of the graph API. The real library plans without a GPU if it is
// given a description of one, and compiles kernels for it with the real NVRTC.

#include "test/cuda/stand_in/OperationGraph.h"

#include <algorithm>
#include <bit>
#include <span>

namespace standin {
namespace {

/// The properties of an H100, except for its architecture and its shared memory. They were typed
/// in, and not dumped from a device.
constexpr std::string_view deviceDescription =
    R"("driverVer":13000,"cudaDeviceId":0,"multiProcessorCount":132,"warpSize":32,
"maxSharedMemoryPerBlock":49152,
"reservedSharedMemoryPerBlock":1024,"maxRegistersPerSM":65536,"maxCtasPerSM":32,
"maxThreadsPerBlock":1024,"maxBlockSize":[1024,1024,64],"maxThreadsPerSM":2048,"regsPerBlock":65536,
"totalGlobalMem":85000000000,"smClockRateKHz":1980000,"l2CacheSize":52428800,
"maxGridSize":[2147483647,65535,65535],"memClockRateKHz":2619000,"pciDeviceId":0,"isTccDriver":0,
"memoryBusWidth":5120,"supportCoopLaunch":1,"deviceName":"NVIDIA H100 80GB HBM3"})";

/// The most that a block may ask for, from CUDA's table of compute capabilities.
int getSharedMemoryKib(int architecture) {
  return architecture < 80                          ? 64
         : architecture == 80                       ? 163
         : architecture >= 90 && architecture < 120 ? 227
                                                    : 99;
}

std::map<cudnnBackendDescriptor_t, std::shared_ptr<Shadow>> shadows;

/// Sets an attribute of `descriptor` to the simulated GPU's description, in place of a handle.
cudnnStatus_t describeDevice(cudnnBackendDescriptor_t descriptor, Name name) {
  static std::map<int, cudnnBackendDescriptor_t> devices;
  int architecture = getArchitecture();
  cudnnBackendDescriptor_t &device = devices[architecture];
  if (!device) {
    std::string text = R"({"deviceVer":)" + std::to_string(10 * architecture) +
                       R"(,"maxSharedMemoryPerBlockOptin":)" +
                       std::to_string(1024 * getSharedMemoryKib(architecture)) + ",";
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

/// Whether the engine of a plan has a numerical or a behavioural `note`.
template <typename Note>
bool hasNote(const Shadow &plan, Note note) {
  constexpr bool isNumerical = std::is_same_v<Note, cudnnBackendNumericalNote_t>;
  cudnnBackendDescriptor_t engine = nullptr;
  std::array<Note, 32> notes = {};
  int64_t count = 0;
  REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine);
  REAL(cudnnBackendGetAttribute)(plan[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG].real,
                                 CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                 &count, static_cast<void *>(&engine));
  REAL(cudnnBackendGetAttribute)(
      engine, isNumerical ? CUDNN_ATTR_ENGINE_NUMERICAL_NOTE : CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
      isNumerical ? CUDNN_TYPE_NUMERICAL_NOTE : CUDNN_TYPE_BEHAVIOR_NOTE, int64_t(notes.size()),
      &count, notes.data());
  REAL(cudnnBackendDestroyDescriptor)(engine);
  return std::count(notes.begin(), notes.begin() + count, note) > 0;
}

/// An engine comes from the heuristics, or is chosen by its number.
const Shadow &getGraph(const Shadow &plan) {
  const Shadow &configuration = plan[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG];
  return configuration.parts.contains(CUDNN_ATTR_ENGINECFG_ENGINE)
             ? configuration[CUDNN_ATTR_ENGINECFG_ENGINE][CUDNN_ATTR_ENGINE_OPERATION_GRAPH]
             : configuration[CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH];
}

bool isConvolution(const Shadow &plan) {
  return matchConvolution(getGraph(plan)[CUDNN_ATTR_OPERATIONGRAPH_OPS]).tensors[0];
}

int64_t getWorkspaceSize(const Shadow &plan) {
  int64_t size = 0, count = 0;
  require(REAL(cudnnBackendGetAttribute)(plan.real, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                         CUDNN_TYPE_INT64, 1, &count, &size) == 0,
          "the plan is not finalized");
  return size;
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
           return CUDNN_STATUS_SUCCESS;
         }
         if (name == CUDNN_ATTR_ENGINE_OPERATION_GRAPH)
           describeDevice(descriptor, CUDNN_ATTR_ENGINE_DEVICEPROP);
         if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR)
           for (cudnnBackendDescriptor_t part :
                std::span(static_cast<const cudnnBackendDescriptor_t *>(values), count))
             shadow.parts[name].push_back(shadows.at(part));
         else if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR)
           shadow.numbers[name].assign(static_cast<const int64_t *>(values),
                                       static_cast<const int64_t *>(values) + count);
         else if (type == CUDNN_TYPE_FLOAT || type == CUDNN_TYPE_DOUBLE)
           shadow.scalars[name] = DeviceArray::readScalar(
               values, type == CUDNN_TYPE_FLOAT ? DeviceArray::Float : DeviceArray::Double);
         else if (type == CUDNN_TYPE_BOOLEAN)
           shadow.numbers[name] = {*static_cast<const bool *>(values)};
         else
           shadow.numbers[name] = {*static_cast<const int *>(values)};
         return REAL(cudnnBackendSetAttribute)(descriptor, name, type, count, values);
       });

EXPORT(cudnnBackendGetAttribute, [](cudnnBackendDescriptor_t descriptor, Name name,
                                    cudnnBackendAttributeType_t type, int64_t maxCount,
                                    int64_t *count, void *values) {
  cudnnStatus_t status =
      REAL(cudnnBackendGetAttribute)(descriptor, name, type, maxCount, count, values);
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && values)
    for (cudnnBackendDescriptor_t found :
         std::span(static_cast<cudnnBackendDescriptor_t *>(values), std::min(maxCount, *count)))
      shadows.at(found)->parts = shadows.at(descriptor)->parts;
  if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE && isPlanted("any_engine"))
    *count = 0;
  return status;
});

EXPORT(cudnnBackendFinalize, [](cudnnBackendDescriptor_t descriptor) {
  const Shadow &shadow = *shadows.at(descriptor);
  if (shadow.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    return REAL(cudnnBackendFinalize)(descriptor);
  bool compiles = hasNote(shadow, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  if (compiles && isPlanted("no_nvrtc"))
    return CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING;
  cudnnStatus_t status = REAL(cudnnBackendFinalize)(descriptor);
  if (status == CUDNN_STATUS_SUCCESS)
    log(std::string(isConvolution(shadow) ? "planned a convolution" : "planned an attention") +
        ": " + std::to_string(getGraph(shadow).parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).size()) +
        " operations, " + (compiles ? "compiled" : "precompiled") + ", a workspace of " +
        std::to_string(getWorkspaceSize(shadow)));
  return status;
});

EXPORT(cudnnBackendExecute, [](cudnnHandle_t handle, cudnnBackendDescriptor_t descriptor,
                               cudnnBackendDescriptor_t buffers) {
  const Shadow &plan = *shadows.at(descriptor), &pack = *shadows.at(buffers);
  // cuDNN has no deterministic gradient for some attentions on these GPUs.
  bool mayVary = getArchitecture() / 20 == 5 && !isConvolution(plan);
  require(mayVary || !hasNote(plan, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC),
          "the engine is not deterministic");
  require(!hasNote(plan, CUDNN_NUMERICAL_NOTE_WINOGRAD) && !hasNote(plan, CUDNN_NUMERICAL_NOTE_FFT),
          "the engine spreads a NaN to outputs that do not depend on it");
  bool roundsToTf32 = hasNote(plan, CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  enqueue(handle->stream,
          [compute = bindGraph(getGraph(plan), pack, roundsToTf32), size = getWorkspaceSize(plan),
           workspace = std::bit_cast<void *>(pack.get(CUDNN_ATTR_VARIANT_PACK_WORKSPACE))] {
            poison(workspace, size);
            compute();
          });
});

} // namespace
} // namespace standin
