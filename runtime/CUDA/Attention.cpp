// Attention and its gradient, by cuDNN's fused kernels.
//
// cuDNN compiles a kernel for each new shape, which takes about a second. The layers of a model
// share it.

#include "runtime/CUDA/CudnnGraphs.h"
#include "runtime/CUDA/PlanCache.h"
#include "runtime/CUDA/Routines.h"
#include "runtime/Failure.h"

namespace dropforge::runtime::cuda {
namespace {

using namespace attention;
using Buffers = std::array<const void *, TensorCount>;

/// The kernels have an axis of their grid for the batch, which cannot be longer than this. It is a
/// multiple of 8, so that each part of a larger batch is aligned.
constexpr int64_t maxBatch = 65528;

/// cuDNN has no gradient for one query and one key. So such a call is described with two keys at
/// one address, of which the padding mask hides the second. The forward graph is described in the
/// same way, so that both draw the same mask.
bool needsSecondKey(const DfAttentionCall &call) {
  return call.query_count == 1 && call.key_count == 1 && call.statistics;
}

/// Without a padding mask, the backward kernels of several versions of cuDNN give the keys beyond
/// the end of their last tile a score of 0, which can make a gradient NaN.
bool needsPaddingMask(DfRoutine routine, const DfAttentionCall &call) {
  constexpr int64_t keysPerTile = 128;
  return needsSecondKey(call) ||
         (routine == DF_ATTENTION_GRADIENT && call.key_count % keysPerTile != 0);
}

/// A [batch, length, heads, size] tensor, which is dense unless it has `strides`. cuDNN lists the
/// heads before the length.
TensorLayout describeHeads(std::array<int64_t, 4> sizes, const DfHeadStrides *strides = nullptr) {
  TensorLayout layout = makeDenseLayout(sizes);
  if (strides)
    for (size_t axis = 0; int64_t stride : {strides->batch, strides->position, strides->head}) {
      if (sizes[axis] > 1)
        layout.strides[axis] = stride;
      ++axis;
    }
  std::swap(layout.sizes[1], layout.sizes[2]);
  std::swap(layout.strides[1], layout.strides[2]);
  return layout;
}

/// cuDNN broadcasts a bias along the batch and the heads. All queries share a row by a stride of 0.
TensorLayout describeBias(const DfAttentionCall &call) {
  TensorLayout layout = makeDenseLayout(call.bias_shape);
  layout.sizes[0] = std::min(layout.sizes[0], call.batch);
  if (layout.sizes[2] != call.query_count) {
    layout.sizes[2] = call.query_count;
    layout.strides[2] = 0;
  }
  return layout;
}

AttentionGraph describeGraph(DfRoutine routine, const DfAttentionCall &call) {
  AttentionGraph graph = {.routine = routine,
                          .dataType = ElementType(call.element_type).forCudnn(),
                          .isCausal = call.is_causal,
                          .scaleBits = std::bit_cast<uint32_t>(float(call.scale)),
                          .dropoutRatioBits = std::bit_cast<uint32_t>(float(call.dropout_ratio)),
                          .tensors = {}};
  auto &tensors = graph.tensors;
  std::array queries = {call.batch, call.query_count, call.heads, call.key_size},
             keys = {call.batch, call.key_count, call.key_heads, call.key_size},
             values = {call.batch, call.key_count, call.key_heads, call.value_size};
  tensors[Queries] = describeHeads(queries, &call.query_strides);
  tensors[Keys] = describeHeads(keys, &call.key_strides);
  tensors[Values] = describeHeads(values, &call.value_strides);
  tensors[Output] = describeHeads({call.batch, call.query_count, call.heads, call.value_size});
  // A bias does not change the weight of a row's only key.
  if (call.bias && call.key_count > 1)
    tensors[Bias] = describeBias(call);
  if (call.seed)
    tensors[Seed] = tensors[Offset] = makeDenseLayout(std::array<int64_t, 4>{1, 1, 1, 1});
  if (call.statistics)
    tensors[Statistics] =
        makeDenseLayout(std::array<int64_t, 4>{call.batch, call.heads, call.query_count, 1});
  if (needsPaddingMask(routine, call))
    tensors[QueryCounts] = tensors[KeyCounts] =
        makeDenseLayout(std::array<int64_t, 4>{call.batch, 1, 1, 1});
  if (routine == DF_ATTENTION_GRADIENT) {
    tensors[OutputGradient] = tensors[Output];
    tensors[QueriesGradient] = describeHeads(queries);
    tensors[KeysGradient] = describeHeads(keys);
    tensors[ValuesGradient] = describeHeads(values);
  }
  if (needsSecondKey(call))
    for (Tensor number : {Keys, Values, KeysGradient, ValuesGradient})
      if (TensorLayout &layout = tensors[number]; layout.rank > 0) {
        // The second key's gradients come after all those of the first.
        layout.sizes[2] = 2;
        layout.strides[2] = number < KeysGradient ? 0 : call.batch * layout.strides[0];
      }
  return graph;
}

/// The call for at most `maxBatch` of the examples, from `first` on.
DfAttentionCall takeExamples(DfAttentionCall call, int64_t first) {
  auto skip = [&](auto &buffer, int64_t stride, ElementType type) {
    if (buffer)
      buffer = type.advance(buffer, first * stride);
  };
  ElementType type(call.element_type);
  int64_t queryRows = call.query_count * call.heads, keyRows = call.key_count * call.key_heads;
  const int64_t *bias = call.bias_shape;
  skip(call.queries, call.query_strides.batch, type);
  skip(call.keys, call.key_strides.batch, type);
  skip(call.values, call.value_strides.batch, type);
  skip(call.bias, bias[0] > 1 ? bias[1] * bias[2] * bias[3] : 0, type);
  skip(call.output, queryRows * call.value_size, type);
  skip(call.statistics, queryRows, ElementType(DF_FLOAT32));
  skip(call.output_gradient, queryRows * call.value_size, type);
  skip(call.queries_gradient, queryRows * call.key_size, type);
  skip(call.keys_gradient, keyRows * call.key_size, type);
  skip(call.values_gradient, keyRows * call.value_size, type);
  call.batch = std::min(call.batch - first, maxBatch);
  return call;
}

class Attention : public RoutineFamily<DfAttentionCall> {
public:
  explicit Attention(Stream &stream) : stream(stream), graphs(stream), plans(stream) {
    loadNvrtc();
  }

  void queue(DfRoutine routine, const DfAttentionCall &call) override {
    // cuDNN takes no empty tensor. The results are then empty too, or sums of no terms.
    if (call.query_count == 0 || call.key_count == 0 || call.heads == 0)
      return clearResults(routine, call);
    for (int64_t first = 0; first < call.batch; first += maxBatch)
      queueGraph(routine, takeExamples(call, first));
  }

private:
  void queueGraph(DfRoutine routine, const DfAttentionCall &call) {
    AttentionGraph graph = describeGraph(routine, call);
    const GraphPlan &plan = *plans.find(graph, [&] { return choosePlan(graph); });

    // The padding mask, and the gradients that have a second key, follow the plan's workspace.
    auto align = [](size_t bytes) { return (bytes + 255) / 256 * 256; };
    bool doublesGradients = routine == DF_ATTENTION_GRADIENT && needsSecondKey(call);
    size_t rowBytes = call.batch * call.key_heads * ElementType(call.element_type).getBytes();
    size_t planBytes = align(plan.getWorkspaceBytes()),
           countBytes = align(call.batch * sizeof(int32_t)),
           keyBytes = doublesGradients ? rowBytes * call.key_size : 0,
           valueBytes = doublesGradients ? rowBytes * call.value_size : 0;
    char *workspace = static_cast<char *>(
        stream.getWorkspace(planBytes + 2 * (countBytes + keyBytes + valueBytes)));
    char *queryCounts = workspace + planBytes, *keyCounts = queryCounts + countBytes,
         *keysGradient = keyCounts + countBytes, *valuesGradient = keysGradient + 2 * keyBytes;
    if (needsPaddingMask(routine, call)) {
      stream.fill(queryCounts, uint32_t(call.query_count), call.batch);
      stream.fill(keyCounts, uint32_t(call.key_count), call.batch);
    }

    Buffers buffers = {call.queries,
                       call.keys,
                       call.values,
                       call.bias,
                       call.seed,
                       call.seed ? static_cast<const int64_t *>(call.seed) + 1 : nullptr,
                       queryCounts,
                       keyCounts,
                       call.output,
                       call.statistics,
                       call.output_gradient,
                       call.queries_gradient,
                       doublesGradients ? keysGradient : call.keys_gradient,
                       doublesGradients ? valuesGradient : call.values_gradient};
    graphs.queue(plan, buffers, workspace);
    if (doublesGradients) {
      stream.copyWithin(call.keys_gradient, keysGradient, keyBytes);
      stream.copyWithin(call.values_gradient, valuesGradient, valueBytes);
    }
  }

  std::unique_ptr<GraphPlan> choosePlan(const AttentionGraph &graph) {
    if (std::unique_ptr<GraphPlan> plan = graphs.plan(graph))
      return plan;
    auto describe = [&](Tensor number) {
      return describeShape(std::span(graph.tensors[number].sizes).first(4));
    };
    fail(DF_DEVICE_FAILED, "cuDNN has no engine for the attention of queries of ",
         describe(Queries), " to values of ", describe(Values), "; ",
         fixIt(OptionId::gpuArchitecture, "sm_75"), " does without it: ", graphs.getError());
  }

  void clearResults(DfRoutine routine, const DfAttentionCall &call) {
    size_t bytes = ElementType(call.element_type).getBytes();
    int64_t queryRows = call.batch * call.query_count * call.heads,
            keyRows = call.batch * call.key_count * call.key_heads;
    if (routine == DF_ATTENTION) {
      stream.clear(call.output, queryRows * call.value_size * bytes);
      stream.clear(call.statistics, call.statistics ? queryRows * sizeof(float) : 0);
      return;
    }
    stream.clear(call.queries_gradient, queryRows * call.key_size * bytes);
    stream.clear(call.keys_gradient, keyRows * call.key_size * bytes);
    stream.clear(call.values_gradient, keyRows * call.value_size * bytes);
  }

  Stream &stream;
  CudnnGraphs graphs;
  PlanCache<AttentionGraph, std::unique_ptr<GraphPlan>> plans;
};

} // namespace

std::unique_ptr<RoutineFamily<DfAttentionCall>> makeAttention(Stream &stream) {
  return std::make_unique<Attention>(stream);
}

} // namespace dropforge::runtime::cuda
