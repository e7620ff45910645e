// Builds the operation graphs of convolutions and attention with cudnn-frontend, and chooses their
// engines. The frontend takes over a minute to compile, so this is the only file that includes it.

#include "runtime/CUDA/Frontend/GraphPlanner.h"

#include <atomic>
#include <bit>
#include <map>
#include <span>

// The frontend calls `dlsym` and `dlopen` unqualified, so it finds these and not the system's. It
// then uses the cuDNN that the runtime has chosen, and never loads the CUDA runtime library, which
// none of the graphs below needs.
namespace cudnn_frontend {
static std::atomic<void *(*)(const char *)> findInCudnn;
void *cudnn_dlhandle = nullptr;
static void *dlsym(void *, const char *name) { return findInCudnn.load()(name); }
static void *dlopen(const char *, int) { return nullptr; }
} // namespace cudnn_frontend

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

namespace dropforge::runtime::cuda {
namespace {

namespace fe = cudnn_frontend;
using fe::DataType_t, fe::NumericalNote_t, fe::PointwiseMode_t;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

void check(const fe::error_t &status) {
  if (status.code != fe::error_code_t::OK)
    throw std::runtime_error(status.err_msg);
}

/// Runs `action`. If that throws, this keeps the message in `error`, and returns zero.
template <typename Action>
std::invoke_result_t<Action> catchInto(std::string &error, Action action) {
  try {
    return action();
  } catch (const std::exception &cause) {
    error = cause.what();
    return {};
  }
}

/// The frontend's graph keeps each engine that the heuristics have offered, which for a convolution
/// takes a megabyte.
struct Operations : fe::graph::Graph {
  /// That plan then has the index 0.
  void keepOnlyPlan(int64_t index) {
    std::shared_ptr<fe::ExecutionPlan> kept = plans.execution_plans[index];
    plans = {};
    plans.execution_plans = {kept};
  }
};

/// A graph whose tensors in memory are numbered by their position in a list of layouts.
class Graph : public GraphPlan {
public:
  Graph(cudnnHandle_t handle, int architecture, int64_t dataType,
        std::span<const TensorLayout> layouts, int64_t alignment, std::string &error)
      : handle(handle), layouts(layouts.begin(), layouts.end()), alignment(alignment),
        error(error) {
    DataType_t wide = dataType == CUDNN_DATA_DOUBLE ? DataType_t::DOUBLE : DataType_t::FLOAT;
    ops.set_io_data_type(fe::detail::convert_from_cudnn_type(cudnnDataType_t(dataType)))
        .set_intermediate_data_type(wide)
        .set_compute_data_type(wide)
        .set_sm_version(architecture);
  }

  bool has(size_t number) const { return layouts[number].rank > 0; }

  /// `type` is needed only if it is not the graph's.
  Tensor addInput(size_t number, DataType_t type = DataType_t::NOT_SET) {
    return describe(ops.tensor(fe::graph::Tensor_attributes()), number, type);
  }
  void addOutput(const Tensor &result, size_t number, DataType_t type = DataType_t::NOT_SET) {
    describe(result, number, type)->set_output(true);
  }

  /// Builds the plan of the engine that cuDNN's heuristics rank first, of those that have none of
  /// the `refused` notes and whose workspace is at most `maxWorkspace`. If all need more, it takes
  /// the one that needs the least.
  void chooseEngine(const std::vector<NumericalNote_t> &refused, bool mayCompile,
                    int64_t maxWorkspace) {
    check(ops.validate());
    check(ops.build_operation_graph(handle));
    check(ops.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}));
    ops.deselect_numeric_notes(refused);
    if (!mayCompile)
      ops.deselect_behavior_notes({fe::BehaviorNote_t::RUNTIME_COMPILATION});
    check(ops.check_support());
    fe::error_t lastFailure;
    int64_t chosen = -1;
    for (int64_t index = 0; index < ops.get_execution_plan_count(); ++index) {
      if (fe::error_t status = ops.build_plan_at_index(index); status.is_bad()) {
        lastFailure = status;
      } else if (int64_t bytes = ops.get_workspace_size_plan_at_index(index);
                 chosen < 0 || bytes < workspaceBytes) {
        chosen = index;
        workspaceBytes = bytes;
        if (bytes <= maxWorkspace)
          break;
      }
    }
    if (chosen < 0)
      throw std::runtime_error(lastFailure.err_msg);
    ops.keepOnlyPlan(chosen);
  }

  int64_t getWorkspaceBytes() const override { return workspaceBytes; }

  bool execute(const void *const *buffers, void *workspace) const override {
    return catchInto(error, [&] {
      std::unordered_map<int64_t, void *> addresses;
      for (size_t number = 0; number < layouts.size(); ++number)
        if (has(number))
          addresses[getId(number)] = const_cast<void *>(buffers[number]);
      check(ops.execute_plan_at_index(handle, addresses, workspace, 0));
      return true;
    });
  }

  Operations ops;

private:
  static int64_t getId(size_t number) { return int64_t(number) + 1; }

  Tensor describe(const Tensor &tensor, size_t number, DataType_t type) const {
    const auto &[rank, sizes, strides] = layouts[number];
    tensor->set_dim({sizes.begin(), sizes.begin() + rank})
        .set_stride({strides.begin(), strides.begin() + rank})
        .set_uid(getId(number))
        .set_data_type(type)
        .set_alignment(alignment);
    return tensor;
  }

  cudnnHandle_t handle;
  std::vector<TensorLayout> layouts;
  int64_t alignment, workspaceBytes = 0;
  std::string &error;
};

//===----------------------------------------------------------------------===//
// Convolution
//===----------------------------------------------------------------------===//

template <typename Attributes>
Attributes describeWindow(const ConvGraph &graph) {
  auto list = [&](const auto &values) {
    return std::vector(values.begin(), values.begin() + graph.tensors[conv::Input].rank - 2);
  };
  return Attributes()
      .set_pre_padding(list(graph.padLow))
      .set_post_padding(list(graph.padHigh))
      .set_stride(list(graph.stride))
      .set_dilation(list(graph.dilation));
}

/// Adds the residual before the bias, which is the order that the precompiled engines take.
Tensor addEpilogue(Graph &graph, Tensor sum, bool hasRelu) {
  auto mode = [](PointwiseMode_t own) { return fe::graph::Pointwise_attributes().set_mode(own); };
  for (conv::Tensor term : {conv::Residual, conv::Bias})
    if (graph.has(term))
      sum = graph.ops.pointwise(sum, graph.addInput(term), mode(PointwiseMode_t::ADD));
  if (!hasRelu)
    return sum;
  // cuDNN's own ReLU is certain to keep a NaN only in an engine with the note STRICT_NAN_PROP, and
  // the only such engine is the one that its heuristics rank last. `sum < 0 ? 0 : sum` keeps a NaN
  // in any engine.
  auto zero = std::make_shared<fe::graph::Tensor_attributes>(0.0F);
  Tensor isNegative = graph.ops.pointwise(sum, zero, mode(PointwiseMode_t::CMP_LT));
  isNegative->set_data_type(DataType_t::BOOLEAN);
  return graph.ops.pointwise(zero, sum, isNegative, mode(PointwiseMode_t::BINARY_SELECT));
}

void addConvolution(Graph &graph, const ConvGraph &own) {
  using namespace conv;
  using namespace fe::graph;
  if (own.routine == DF_CONV) {
    Tensor sum = graph.ops.conv_fprop(graph.addInput(Input), graph.addInput(Filter),
                                      describeWindow<Conv_fprop_attributes>(own));
    graph.addOutput(addEpilogue(graph, sum, own.hasRelu), Output);
  } else if (own.routine == DF_CONV_TRANSPOSE) {
    graph.addOutput(graph.ops.conv_dgrad(graph.addInput(Output), graph.addInput(Filter),
                                         describeWindow<Conv_dgrad_attributes>(own)),
                    Input);
  } else {
    graph.addOutput(graph.ops.conv_wgrad(graph.addInput(Output), graph.addInput(Input),
                                         describeWindow<Conv_wgrad_attributes>(own)),
                    Filter);
  }
}

/// The notes of an engine that is not exact and deterministic. cuDNN's first choices round float32
/// to TF32, and may sum in any order. Winograd's method and the FFT spread one NaN or huge value to
/// outputs that do not depend on it.
std::vector<NumericalNote_t> listHarmfulNotes(const ConvGraph &graph) {
  std::vector notes = {NumericalNote_t::DOWN_CONVERT_INPUTS, NumericalNote_t::WINOGRAD,
                       NumericalNote_t::FFT, NumericalNote_t::NONDETERMINISTIC,
                       NumericalNote_t::REDUCED_PRECISION_REDUCTION};
  if (graph.dataType == CUDNN_DATA_FLOAT && !graph.allowsTf32)
    notes.push_back(NumericalNote_t::TENSOR_CORE);
  return notes;
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

/// The attributes that the forward and the backward graph share.
template <typename Attributes>
Attributes describeScores(Graph &graph, const AttentionGraph &own) {
  using namespace attention;
  Attributes attributes;
  attributes.set_attn_scale(std::bit_cast<float>(own.scaleBits)).set_causal_mask(own.isCausal);
  auto addNumbers = [&](attention::Tensor number, DataType_t type, int64_t alignment) {
    auto tensor = graph.addInput(number, type);
    tensor->set_alignment(alignment);
    return tensor;
  };
  if (graph.has(Bias))
    attributes.set_bias(graph.addInput(Bias));
  if (graph.has(Seed))
    attributes.set_dropout(std::bit_cast<float>(own.dropoutRatioBits),
                           addNumbers(Seed, DataType_t::INT64, sizeof(int64_t)),
                           addNumbers(Offset, DataType_t::INT64, sizeof(int64_t)));
  if (graph.has(KeyCounts))
    attributes.set_padding_mask(true)
        .set_seq_len_q(graph.addInput(QueryCounts, DataType_t::INT32))
        .set_seq_len_kv(graph.addInput(KeyCounts, DataType_t::INT32));
  return attributes;
}

void addAttention(Graph &graph, const AttentionGraph &own) {
  using namespace attention;
  // The composite form is the only one that every supported cuDNN has, with dropout.
  auto [output, statistics] =
      graph.ops.sdpa(graph.addInput(Queries), graph.addInput(Keys), graph.addInput(Values),
                     describeScores<fe::graph::SDPA_attributes>(graph, own)
                         .set_generate_stats(graph.has(Statistics))
                         .set_implementation(fe::AttentionImplementation_t::COMPOSITE));
  graph.addOutput(output, Output);
  if (graph.has(Statistics))
    graph.addOutput(statistics, Statistics, DataType_t::FLOAT);
}

void addAttentionGradient(Graph &graph, const AttentionGraph &own, bool isDeterministic) {
  using namespace attention;
  auto [queries, keys, values] = graph.ops.sdpa_backward(
      graph.addInput(Queries), graph.addInput(Keys), graph.addInput(Values), graph.addInput(Output),
      graph.addInput(OutputGradient), graph.addInput(Statistics, DataType_t::FLOAT),
      describeScores<fe::graph::SDPA_backward_attributes>(graph, own)
          .set_deterministic_algorithm(isDeterministic));
  graph.addOutput(queries, QueriesGradient);
  graph.addOutput(keys, KeysGradient);
  graph.addOutput(values, ValuesGradient);
}

//===----------------------------------------------------------------------===//
// The planner
//===----------------------------------------------------------------------===//

class Planner : public GraphPlanner {
public:
  Planner(cudnnHandle_t handle, int architecture) : handle(handle), architecture(architecture) {}

  GraphPlan *plan(const ConvGraph &own) override {
    return catchInto(error, [&] {
      auto graph = std::make_unique<Graph>(handle, architecture, own.dataType, own.tensors,
                                           own.alignment, error);
      addConvolution(*graph, own);
      // Only an engine that compiles its kernel takes the ReLU. That takes about a second, so
      // graphs of the same form share their kernels, whatever their sizes.
      if (own.hasRelu) {
        auto &kernels = kernelCaches[{own.dataType, own.alignment, own.tensors[conv::Input].rank,
                                      graph->has(conv::Bias), graph->has(conv::Residual)}];
        if (!kernels)
          kernels = std::make_shared<fe::KernelCache>();
        graph->ops.set_dynamic_shape_enabled(true).set_kernel_cache(kernels);
      }
      // The limit is fixed, since one that followed the free memory would make results vary.
      constexpr int64_t maxWorkspace = int64_t(1) << 30;
      graph->chooseEngine(listHarmfulNotes(own), /*mayCompile=*/own.hasRelu, maxWorkspace);
      return graph.release();
    });
  }

  GraphPlan *plan(const AttentionGraph &own) override {
    GraphPlan *found = planAttention(own, /*isDeterministic=*/true);
    // For sm_100 to sm_110, cuDNN has no deterministic gradient with dropout, and none at all
    // before 9.18.
    bool mayLackOne = own.routine == DF_ATTENTION_GRADIENT && architecture / 20 == 5;
    return found || !mayLackOne ? found : planAttention(own, /*isDeterministic=*/false);
  }

  const char *getError() const override { return error.c_str(); }

private:
  GraphPlan *planAttention(const AttentionGraph &own, bool isDeterministic) {
    return catchInto(error, [&] {
      auto graph = std::make_unique<Graph>(handle, architecture, own.dataType, own.tensors,
                                           /*alignment=*/16, error);
      if (own.routine == DF_ATTENTION)
        addAttention(*graph, own);
      else
        addAttentionGradient(*graph, own, isDeterministic);
      graph->chooseEngine(std::vector(isDeterministic, NumericalNote_t::NONDETERMINISTIC),
                          /*mayCompile=*/true, /*maxWorkspace=*/INT64_MAX);
      return graph.release();
    });
  }

  cudnnHandle_t handle;
  int architecture;
  std::string error;
  std::map<std::array<int64_t, 5>, std::shared_ptr<fe::KernelCache>> kernelCaches;
};

} // namespace

__attribute__((visibility("default"))) GraphPlanner *
makeDropforgePlanner(cudnnHandle_t handle, int architecture, void *(*find)(const char *)) {
  fe::findInCudnn = find;
  return new Planner(handle, architecture);
}

} // namespace dropforge::runtime::cuda
