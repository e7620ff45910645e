// Convolution with its epilogue, and its two gradients, by cuDNN's graph API.

#include "runtime/CUDA/ConvEpilogue.h"
#include "runtime/CUDA/CudnnGraphs.h"
#include "runtime/CUDA/PlanCache.h"
#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <numeric>

namespace dropforge::runtime::cuda {
namespace {

/// The part of one of a call's shapes that is in use.
std::span<const int64_t> getShape(const DfConvCall &call, const int64_t *shape) {
  return {shape, size_t(call.spatial_rank + 2)};
}

int64_t countElements(const DfConvCall &call, const int64_t *shape) {
  return std::accumulate(shape, shape + call.spatial_rank + 2, int64_t(1), std::multiplies());
}

/// A call lists the channels last, and cuDNN lists them second, so the strides express the layout.
/// cuDNN has no 1-D convolutions, so such a tensor gets a height of 1.
TensorLayout describeTensor(const DfConvCall &call, const int64_t *shape) {
  std::vector<int64_t> sizes(shape, shape + call.spatial_rank + 2);
  if (sizes.size() == 3)
    sizes.insert(sizes.begin() + 1, 1);
  auto moveChannels = [rank = sizes.size()](int64_t *values) {
    std::rotate(values + 1, values + rank - 1, values + rank);
  };
  if (call.channels_first) {
    moveChannels(sizes.data());
    return makeDenseLayout(sizes);
  }
  TensorLayout layout = makeDenseLayout(sizes);
  moveChannels(layout.sizes.data());
  moveChannels(layout.strides.data());
  return layout;
}

ConvGraph describeGraph(DfRoutine routine, const DfConvCall &call) {
  // `least` is the value for the height that a 1-D convolution gains. It also turns negative
  // padding, which only hides elements that no window reads, into none.
  auto list = [&](const int64_t *field, int64_t least) {
    std::array<int64_t, DF_MAX_SPATIAL_RANK> values = {least};
    std::transform(field, field + call.spatial_rank, values.begin() + (call.spatial_rank == 1),
                   [&](int64_t value) { return std::max(value, least); });
    return values;
  };
  ConvGraph graph = {
      .routine = routine,
      .dataType = ElementType(call.element_type).forCudnn(),
      .allowsTf32 = call.allow_tf32,
      .hasRelu = call.has_relu,
      .alignment = findAlignment({call.input, call.filter, call.output, call.bias, call.residual}),
      .tensors = {describeTensor(call, call.input_shape), describeTensor(call, call.filter_shape),
                  describeTensor(call, call.output_shape)},
      .stride = list(call.stride, 1),
      .dilation = list(call.dilation, 1),
      .padLow = list(call.pad_low, 0),
      .padHigh = list(call.pad_high, 0)};
  if (call.bias) {
    std::array<int64_t, DF_MAX_SPATIAL_RANK + 2> shape = {1, 1, 1, 1, 1};
    shape[call.spatial_rank + 1] = call.output_shape[call.spatial_rank + 1];
    graph.tensors[conv::Bias] = describeTensor(call, shape.data());
  }
  if (call.residual)
    graph.tensors[conv::Residual] = graph.tensors[conv::Output];
  return graph;
}

bool hasEpilogue(const DfConvCall &call) { return call.bias || call.residual || call.has_relu; }

struct Plan {
  std::unique_ptr<GraphPlan> graph;
  bool lacksEpilogue = false; ///< If so, a kernel of its own must apply the call's epilogue.
};

class Convolution : public RoutineFamily<DfConvCall> {
public:
  explicit Convolution(Stream &stream)
      : stream(stream), graphs(stream), epilogue(stream), plans(stream) {}

  void queue(DfRoutine routine, const DfConvCall &call) override {
    // cuDNN takes no empty tensor. The result is then empty too, or a sum of no terms.
    if (countElements(call, call.input_shape) == 0 || countElements(call, call.output_shape) == 0) {
      clearResult(routine, call);
      return queueEpilogue(call);
    }
    ConvGraph graph = describeGraph(routine, call);
    const Plan &plan = plans.find(graph, [&] { return choosePlan(call, graph); });
    std::array<const void *, conv::TensorCount> buffers = {call.input, call.filter, call.output,
                                                           call.bias, call.residual};
    graphs.queue(*plan.graph, buffers, stream.getWorkspace(plan.graph->getWorkspaceBytes()));
    if (plan.lacksEpilogue)
      queueEpilogue(call);
  }

private:
  Plan choosePlan(const DfConvCall &call, ConvGraph graph) {
    if (call.element_type == DF_BFLOAT16 && stream.getArchitecture() < 80)
      fail(DF_DEVICE_FAILED,
           "cuDNN convolves bfloat16 only from sm_80 on; compile the model again with ",
           fixIt(OptionId::gpuArchitecture, "sm_75"));
    // Without NVRTC, cuDNN only has no engine for the fused graph.
    if (call.has_relu)
      ignoreFailure(loadNvrtc);
    Plan plan = {graphs.plan(graph)};
    if (!plan.graph && hasEpilogue(call)) {
      graph.tensors[conv::Bias] = graph.tensors[conv::Residual] = {};
      graph.hasRelu = false;
      plan = {graphs.plan(graph), /*lacksEpilogue=*/true};
    }
    if (!plan.graph)
      fail(DF_DEVICE_FAILED, "cuDNN has no exact and deterministic engine for an image of ",
           describeShape(getShape(call, call.input_shape)), " and a filter of ",
           describeShape(getShape(call, call.filter_shape)), ": ", graphs.getError());
    return plan;
  }

  void queueEpilogue(const DfConvCall &call) {
    if (int64_t count = countElements(call, call.output_shape); count > 0 && hasEpilogue(call))
      epilogue.queue(call, count);
  }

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
  CudnnGraphs graphs;
  ConvEpilogue epilogue;
  PlanCache<ConvGraph, Plan> plans;
};

} // namespace

std::unique_ptr<RoutineFamily<DfConvCall>> makeConvolution(Stream &stream) {
  return std::make_unique<Convolution>(stream);
}

} // namespace dropforge::runtime::cuda
