// Convolution and its two gradients, by cuDNN's graph API with one operation in each graph.

#include "runtime/CUDA/PlanCache.h"
#include "runtime/Failure.h"

#include <algorithm>

namespace dropforge::runtime::cuda {
namespace {

using Sizes = std::vector<int64_t>;

class Descriptor {
public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t created = nullptr;
    cudnn().cudnnBackendCreateDescriptor(type, &created);
    handle.reset(created, cudnn().cudnnBackendDestroyDescriptor.unchecked);
  }

  cudnnBackendDescriptor_t get() const { return handle.get(); }

  Descriptor &set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const void *values, size_t count = 1) {
    cudnn().cudnnBackendSetAttribute(get(), name, type, int64_t(count), values);
    return *this;
  }
  Descriptor &set(cudnnBackendAttributeName_t name, const Sizes &values) {
    return set(name, CUDNN_TYPE_INT64, values.data(), values.size());
  }
  /// A descriptor keeps those that it refers to alive.
  Descriptor &set(cudnnBackendAttributeName_t name, const Descriptor &other) {
    cudnnBackendDescriptor_t value = parts.emplace_back(other).get();
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<const void *>(&value));
  }
  Descriptor &finalize() {
    cudnn().cudnnBackendFinalize(get());
    return *this;
  }

  /// Returns how many values there are.
  int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void *values,
               size_t most) const {
    int64_t count = 0;
    cudnn().cudnnBackendGetAttribute(get(), name, type, int64_t(most), &count, values);
    return count;
  }
  std::vector<Descriptor> read(cudnnBackendAttributeName_t name, cudnnBackendDescriptorType_t type,
                               size_t most) const {
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> handles;
    while (found.size() < most) {
      found.emplace_back(type).parts.push_back(*this);
      handles.push_back(found.back().get());
    }
    size_t count =
        read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<void *>(handles.data()), most);
    found.erase(found.begin() + int64_t(std::min(count, most)), found.end());
    return found;
  }

private:
  std::vector<Descriptor> parts;
  std::shared_ptr<void> handle;
};

/// One direction: its parameter and its attribute for each buffer, in the call's order.
struct Direction {
  std::string_view routine;
  cudnnBackendDescriptorType_t operation;
  std::array<std::pair<const char *, cudnnBackendAttributeName_t>, 3> buffers;
  cudnnBackendAttributeName_t convolution, alpha, beta;
};

#define ATTRIBUTE(direction, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##name
#define SETTINGS(direction)                                                                        \
  ATTRIBUTE(direction, CONV_DESC), ATTRIBUTE(direction, ALPHA), ATTRIBUTE(direction, BETA)
constexpr std::array<Direction, 3> directions = {{
    {"cudnn_conv",
     CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {{{"image", ATTRIBUTE(FORWARD, X)},
       {"filter", ATTRIBUTE(FORWARD, W)},
       {"windows", ATTRIBUTE(FORWARD, Y)}}},
     SETTINGS(FORWARD)},
    {"cudnn_conv_transpose",
     CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {{{"windows", ATTRIBUTE(BWD_DATA, DY)},
       {"filter", ATTRIBUTE(BWD_DATA, W)},
       {"image", ATTRIBUTE(BWD_DATA, DX)}}},
     SETTINGS(BWD_DATA)},
    {"cudnn_filter_gradient",
     CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {{{"image", ATTRIBUTE(BWD_FILTER, X)},
       {"windows", ATTRIBUTE(BWD_FILTER, DY)},
       {"filter", ATTRIBUTE(BWD_FILTER, DW)}}},
     SETTINGS(BWD_FILTER)},
}};

constexpr std::array<int64_t, 3> bufferIds = {1, 2, 3};

/// The module keeps the channels last, and cuDNN lists them second. A line becomes an image.
Descriptor describeTensor(const Call &call, std::span<const int64_t> shape, int64_t id) {
  Sizes sizes(shape.begin(), shape.end());
  if (sizes.size() == 3)
    sizes.insert(sizes.begin() + 1, 1);
  Sizes strides(sizes.size(), 1);
  for (size_t axis = sizes.size() - 1; axis-- > 0;)
    strides[axis] = strides[axis + 1] * sizes[axis + 1];
  for (Sizes *values : {&sizes, &strides})
    std::rotate(values->begin() + 1, values->end() - 1, values->end());
  cudnnDataType_t type = call.getCudnnType();
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Sizes{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Sizes{call.getAlignment()})
      .finalize();
}

Descriptor describeWindow(const Call &call) {
  // Padding that is negative only hides elements that no window reads.
  auto list = [&](std::string_view name, int64_t least) {
    Sizes values(call[name].size() == 1, least);
    for (int64_t value : call[name])
      values.push_back(std::max(value, least));
    return values;
  };
  cudnnDataType_t precision = call.getType() == DF_FLOAT64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &precision)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Sizes{int64_t(list("low", 0).size())})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, list("low", 0))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, list("high", 0))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, list("stride", 1))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, list("dilation", 1))
      .finalize();
}

/// cuDNN's first choices round float32 to TF32, and may sum in any order. Winograd's method and the
/// FFT spread one NaN or huge value to outputs that do not depend on it.
bool isAcceptable(const Descriptor &configuration, const Call &call) {
  Descriptor engine =
      configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                           notes.data(), notes.size()));
  std::vector<cudnnBackendBehaviorNote_t> behaviours(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  behaviours.resize(engine.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                behaviours.data(), behaviours.size()));
  auto isHarmful = [&](cudnnBackendNumericalNote_t note) {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
      return call.getType() == DF_FLOAT32 && !call.has("tf32");
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_WINOGRAD || note == CUDNN_NUMERICAL_NOTE_FFT ||
           note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
  };
  // An engine that is compiled at run time would need NVRTC too.
  return std::ranges::none_of(notes, isHarmful) &&
         std::ranges::count(behaviours, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) == 0;
}

struct Plan {
  Descriptor descriptor;
  int64_t workspace;
};

Plan choosePlan(cudnnHandle_t handle, const Call &call, const Direction &direction) {
  cudnnBackendAttributeType_t factorType =
      call.getType() == DF_FLOAT64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
  Descriptor operation(direction.operation), graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  for (size_t buffer = 0; auto [parameter, attribute] : direction.buffers)
    operation.set(attribute, describeTensor(call, call[parameter], bufferIds[buffer++]));
  operation.set(direction.convolution, describeWindow(call))
      .set(direction.alpha, factorType, call.getFactor(true))
      .set(direction.beta, factorType, call.getFactor(false))
      .finalize();
  const void *handleValue = static_cast<const void *>(&handle);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handleValue)
      .finalize();

  // A fixed limit, since one that followed the free memory would make results vary.
  constexpr int64_t amplestWorkspace = int64_t(1) << 30;
  std::optional<Plan> leanest;
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
    if (cudnn().cudnnBackendFinalize.unchecked(heuristic.get()) != CUDNN_STATUS_SUCCESS)
      continue;
    size_t count =
        heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
    for (const Descriptor &configuration :
         heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
      if (!isAcceptable(configuration, call))
        continue;
      Plan plan = {Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR), 0};
      plan.descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
          .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handleValue);
      if (cudnn().cudnnBackendFinalize.unchecked(plan.descriptor.get()) != CUDNN_STATUS_SUCCESS)
        continue;
      plan.descriptor.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                           &plan.workspace, 1);
      if (plan.workspace <= amplestWorkspace)
        return plan;
      if (!leanest || plan.workspace < leanest->workspace)
        leanest = plan;
    }
  }
  if (leanest)
    return *leanest;
  fail(DF_DEVICE_FAILED, "cuDNN has no exact and deterministic engine for an image of ",
       describeShape(call["image"]), " and a filter of ", describeShape(call["filter"]));
}

class Convolutions : public Routines {
public:
  explicit Convolutions(Stream &stream)
      : stream(stream), handle(stream.getCudnn()), plans(stream) {}

  void queue(const Call &call) override {
    const Direction &direction =
        *std::ranges::find(directions, call.getRoutine(), &Direction::routine);
    if (call.multiply("image") == 0 || call.multiply("windows") == 0)
      return stream.clear(call.buffers[2],
                          call.multiply(direction.buffers[2].first) * call.getElementSize());
    const Plan &plan = plans.find(call, [&] {
      if (call.getType() == DF_BFLOAT16 && stream.getArchitecture() < 80)
        fail(DF_DEVICE_FAILED,
             "cuDNN convolves bfloat16 only from sm_80 on; compile the model "
             "again with ",
             fixIt(OptionId::gpuArchitecture, "sm_75"));
      return choosePlan(handle, call, direction);
    });
    void *workspace = stream.getWorkspace(plan.workspace);
    Descriptor buffers(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    buffers
        .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, bufferIds.data(),
             bufferIds.size())
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
             static_cast<const void *>(call.buffers.data()), bufferIds.size())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
             static_cast<const void *>(&workspace))
        .finalize();
    cudnn().cudnnBackendExecute(handle, plan.descriptor.get(), buffers.get());
  }

private:
  Stream &stream;
  cudnnHandle_t handle;
  PlanCache<Plan> plans;
};

} // namespace

std::unique_ptr<Routines> makeConvolutions(Stream &stream) {
  return std::make_unique<Convolutions>(stream);
}

} // namespace dropforge::runtime::cuda
