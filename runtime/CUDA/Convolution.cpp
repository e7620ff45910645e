// Convolution and its two gradients, by cuDNN's graph API with one operation in each graph.
//
// For each new problem, cuDNN's heuristics rank its engines. The first one that is exact and
// deterministic, and whose workspace is not huge, becomes the cached plan.

#include "runtime/CUDA/PlanCache.h"
#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <numeric>

namespace dropforge::runtime::cuda {
namespace {

using Sizes = std::vector<int64_t>;

/// Shares ownership of a descriptor of the graph API, which is a bag of attributes that must be
/// finalized before use.
class BackendDescriptor {
public:
  explicit BackendDescriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t created = nullptr;
    cudnn().cudnnBackendCreateDescriptor(type, &created);
    handle.reset(created, cudnn().cudnnBackendDestroyDescriptor.unchecked);
  }

  cudnnBackendDescriptor_t get() const { return handle.get(); }

  BackendDescriptor &set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                         const void *values, size_t count = 1) {
    cudnn().cudnnBackendSetAttribute(get(), name, type, int64_t(count), values);
    return *this;
  }
  BackendDescriptor &set(cudnnBackendAttributeName_t name, const Sizes &values) {
    return set(name, CUDNN_TYPE_INT64, values.data(), values.size());
  }
  /// cuDNN does not copy `other`, so this descriptor keeps it alive.
  BackendDescriptor &set(cudnnBackendAttributeName_t name, const BackendDescriptor &other) {
    cudnnBackendDescriptor_t value = parts.emplace_back(other).get();
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<const void *>(&value));
  }
  BackendDescriptor &finalize() {
    cudnn().cudnnBackendFinalize(get());
    return *this;
  }

  /// Reads up to `maxCount` values of an attribute, and returns how many it has.
  int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void *values,
               size_t maxCount) const {
    int64_t count = 0;
    cudnn().cudnnBackendGetAttribute(get(), name, type, int64_t(maxCount), &count, values);
    return count;
  }
  /// Reads an attribute whose values are descriptors of `type`.
  std::vector<BackendDescriptor> read(cudnnBackendAttributeName_t name,
                                      cudnnBackendDescriptorType_t type, size_t maxCount) const {
    std::vector<BackendDescriptor> found;
    std::vector<cudnnBackendDescriptor_t> handles;
    while (found.size() < maxCount) {
      found.emplace_back(type).parts.push_back(*this);
      handles.push_back(found.back().get());
    }
    size_t count =
        read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, static_cast<void *>(handles.data()), maxCount);
    found.erase(found.begin() + int64_t(std::min(count, maxCount)), found.end());
    return found;
  }

private:
  std::vector<BackendDescriptor> parts;
  std::shared_ptr<void> handle;
};

/// The graph API's names for one routine's operation, and for that operation's attributes.
struct OperationNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t input, filter, output, convolution, alpha, beta;
};

OperationNames getOperationNames(DfRoutine routine) {
#define NAME(direction, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##direction##_##name
#define NAMES(direction, input, filter, output)                                                    \
  NAME(direction, input), NAME(direction, filter), NAME(direction, output),                        \
      NAME(direction, CONV_DESC), NAME(direction, ALPHA), NAME(direction, BETA)
  if (routine == DF_CONV)
    return {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, NAMES(FORWARD, X, W, Y)};
  if (routine == DF_CONV_TRANSPOSE)
    return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            NAMES(BWD_DATA, DX, W, DY)};
  return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
          NAMES(BWD_FILTER, X, DW, DY)};
#undef NAMES
#undef NAME
}

/// The ids by which a plan's tensors find their buffers when it is executed.
constexpr int64_t inputId = 1, filterId = 2, outputId = 3;

/// What a plan depends on.
struct Problem {
  Problem(DfRoutine routine, const DfConvCall &original)
      : call(original), routine(routine),
        alignment(findAlignment({original.input, original.filter, original.output})) {
    call.input = call.filter = call.output = nullptr;
  }

  DfConvCall call; ///< Without its buffers.
  int64_t routine, alignment;
};

/// The part of one of a call's shapes that is in use.
std::span<const int64_t> getShape(const DfConvCall &call, const int64_t *shape) {
  return {shape, size_t(call.spatial_rank + 2)};
}

int64_t countElements(const DfConvCall &call, const int64_t *shape) {
  return std::accumulate(shape, shape + call.spatial_rank + 2, int64_t(1), std::multiplies());
}

/// A module keeps the channels last, and cuDNN lists them second, so the strides express the
/// layout. cuDNN has no 1-D convolutions, so such a tensor gets a height of 1.
BackendDescriptor describeTensor(const Problem &problem, const int64_t *shape, int64_t id) {
  Sizes sizes(shape, shape + problem.call.spatial_rank + 2);
  if (sizes.size() == 3)
    sizes.insert(sizes.begin() + 1, 1);
  Sizes strides(sizes.size(), 1);
  for (size_t axis = sizes.size() - 1; axis-- > 0;)
    strides[axis] = strides[axis + 1] * sizes[axis + 1];
  for (Sizes *values : {&sizes, &strides})
    std::rotate(values->begin() + 1, values->end() - 1, values->end());
  cudnnDataType_t type = ElementType(problem.call.element_type).forCudnn();
  return BackendDescriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, sizes)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Sizes{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Sizes{problem.alignment})
      .finalize();
}

BackendDescriptor describeWindow(const DfConvCall &call) {
  // `least` is the value for the height that a 1-D convolution gains. It also turns negative
  // padding, which only hides elements that no window reads, into none.
  auto list = [&](const int64_t *field, int64_t least) {
    Sizes values(call.spatial_rank == 1, least);
    for (int64_t value : std::span(field, call.spatial_rank))
      values.push_back(std::max(value, least));
    return values;
  };
  cudnnDataType_t precision =
      call.element_type == DF_FLOAT64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  return BackendDescriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &precision)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Sizes{std::max<int64_t>(call.spatial_rank, 2)})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, list(call.pad_low, 0))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, list(call.pad_high, 0))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, list(call.stride, 1))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, list(call.dilation, 1))
      .finalize();
}

/// Whether an engine is exact and deterministic. cuDNN's first choices round float32 to TF32, and
/// may sum in any order. Winograd's method and the FFT spread one NaN or huge value to outputs that
/// do not depend on it.
bool isAcceptable(const BackendDescriptor &configuration, const DfConvCall &call) {
  BackendDescriptor engine =
      configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                           notes.data(), notes.size()));
  std::vector<cudnnBackendBehaviorNote_t> behaviours(CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  behaviours.resize(engine.read(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE,
                                behaviours.data(), behaviours.size()));
  auto isHarmful = [&](cudnnBackendNumericalNote_t note) {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
      return call.element_type == DF_FLOAT32 && !call.allow_tf32;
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
  BackendDescriptor descriptor;
  int64_t workspace; ///< In bytes.
};

Plan choosePlan(cudnnHandle_t handle, const Problem &problem) {
  const DfConvCall &call = problem.call;
  ElementType type(call.element_type);
  cudnnBackendAttributeType_t scalarType =
      call.element_type == DF_FLOAT64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
  OperationNames names = getOperationNames(DfRoutine(problem.routine));
  BackendDescriptor operation(names.operation), graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  operation.set(names.input, describeTensor(problem, call.input_shape, inputId))
      .set(names.filter, describeTensor(problem, call.filter_shape, filterId))
      .set(names.output, describeTensor(problem, call.output_shape, outputId))
      .set(names.convolution, describeWindow(call))
      .set(names.alpha, scalarType, type.getAlpha())
      .set(names.beta, scalarType, type.getBeta())
      .finalize();
  const void *handleValue = static_cast<const void *>(&handle);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handleValue)
      .finalize();

  // The limit is fixed, since one that followed the free memory would make results vary. If every
  // engine exceeds it, the one with the smallest workspace is used.
  constexpr int64_t maxWorkspace = int64_t(1) << 30;
  std::optional<Plan> smallest;
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    BackendDescriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
    if (cudnn().cudnnBackendFinalize.unchecked(heuristic.get()) != CUDNN_STATUS_SUCCESS)
      continue;
    size_t count =
        heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
    for (const BackendDescriptor &configuration :
         heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, count)) {
      if (!isAcceptable(configuration, call))
        continue;
      Plan plan = {BackendDescriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR), 0};
      plan.descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
          .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handleValue);
      if (cudnn().cudnnBackendFinalize.unchecked(plan.descriptor.get()) != CUDNN_STATUS_SUCCESS)
        continue;
      plan.descriptor.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64,
                           &plan.workspace, 1);
      if (plan.workspace <= maxWorkspace)
        return plan;
      if (!smallest || plan.workspace < smallest->workspace)
        smallest = plan;
    }
  }
  if (smallest)
    return *smallest;
  fail(DF_DEVICE_FAILED, "cuDNN has no exact and deterministic engine for an image of ",
       describeShape(getShape(call, call.input_shape)), " and a filter of ",
       describeShape(getShape(call, call.filter_shape)));
}

class Convolution : public RoutineFamily<DfConvCall> {
public:
  explicit Convolution(Stream &stream) : stream(stream), handle(stream.getCudnn()), plans(stream) {}

  void queue(DfRoutine routine, const DfConvCall &call) override {
    // cuDNN takes no empty tensor. The result is then empty too, or a sum of no terms.
    if (countElements(call, call.input_shape) == 0 || countElements(call, call.output_shape) == 0)
      return clearResult(routine, call);
    Problem problem(routine, call);
    const Plan &plan = plans.find(problem, [&] {
      if (call.element_type == DF_BFLOAT16 && stream.getArchitecture() < 80)
        fail(DF_DEVICE_FAILED,
             "cuDNN convolves bfloat16 only from sm_80 on; compile the model "
             "again with ",
             fixIt(OptionId::gpuArchitecture, "sm_75"));
      return choosePlan(handle, problem);
    });
    void *workspace = stream.getWorkspace(plan.workspace);
    std::array ids = {inputId, filterId, outputId};
    std::array addresses = {call.input, call.filter, call.output};
    BackendDescriptor buffers(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    buffers.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids.data(), ids.size())
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
             static_cast<const void *>(addresses.data()), addresses.size())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
             static_cast<const void *>(&workspace))
        .finalize();
    cudnn().cudnnBackendExecute(handle, plan.descriptor.get(), buffers.get());
  }

private:
  void clearResult(DfRoutine routine, const DfConvCall &call) {
    auto clear = [&](void *buffer, const int64_t *shape) {
      stream.clear(buffer, countElements(call, shape) * ElementType(call.element_type).getBytes());
    };
    if (routine == DF_CONV)
      clear(call.output, call.output_shape);
    else if (routine == DF_CONV_TRANSPOSE)
      clear(call.input, call.input_shape);
    else
      clear(call.filter, call.filter_shape);
  }

  Stream &stream;
  cudnnHandle_t handle;
  PlanCache<Problem, Plan> plans;
};

} // namespace

std::unique_ptr<RoutineFamily<DfConvCall>> makeConvolution(Stream &stream) {
  return std::make_unique<Convolution>(stream);
}

} // namespace dropforge::runtime::cuda
