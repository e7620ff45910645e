// The interface to the library that holds NVIDIA's cudnn-frontend, which builds cuDNN's operation
// graphs. That code is several times the size of the runtime, so it is loaded on demand.
//
// A program may link its C++ library statically, so no exception or standard container crosses
// this interface. It may change in each release, whose version is in the library's file name.

#ifndef DROPFORGE_RUNTIME_CUDA_FRONTEND_GRAPHPLANNER_H
#define DROPFORGE_RUNTIME_CUDA_FRONTEND_GRAPHPLANNER_H

#include "dropforge/abi.h"

#include <cudnn.h>

#include <array>

namespace dropforge::runtime::cuda {

/// A tensor with its axes in cuDNN's order. A rank of 0 means that the graph lacks the tensor.
struct TensorLayout {
  int64_t rank = 0;
  std::array<int64_t, DF_MAX_SPATIAL_RANK + 2> sizes = {}, strides = {};
};

/// The tensors of a convolution's graph, which are named as in `DfConvCall`.
namespace conv {
enum Tensor : uint8_t { Input, Filter, Output, Bias, Residual, TensorCount };
} // namespace conv

/// All that a convolution's plan depends on. Its images have two or three spatial axes.
struct ConvGraph {
  int64_t routine;  ///< A `DfRoutine`.
  int64_t dataType; ///< A `cudnnDataType_t`.
  int64_t allowsTf32, hasRelu, alignment;
  std::array<TensorLayout, conv::TensorCount> tensors;
  std::array<int64_t, DF_MAX_SPATIAL_RANK> stride, dilation, padLow, padHigh;
};

/// The tensors of an attention's graph. `QueryCounts` and `KeyCounts` are cuDNN's padding mask: the
/// length of each example, as an `int32_t`.
namespace attention {
enum Tensor : uint8_t {
  Queries,
  Keys,
  Values,
  Bias,
  Seed,
  Offset,
  QueryCounts,
  KeyCounts,
  Output,
  Statistics,
  OutputGradient,
  QueriesGradient,
  KeysGradient,
  ValuesGradient,
  TensorCount
};
} // namespace attention

/// All that an attention's plan depends on.
struct AttentionGraph {
  int64_t routine, dataType, isCausal;
  uint32_t scaleBits, dropoutRatioBits; ///< Of floats, so that graphs can be compared bytewise.
  std::array<TensorLayout, attention::TensorCount> tensors;
};

/// A graph and the engine that was chosen for it.
class GraphPlan {
public:
  virtual ~GraphPlan() = default;
  virtual int64_t getWorkspaceBytes() const = 0;
  /// Queues the graph, with a buffer for each of its `tensors`. Returns false if that fails.
  virtual bool execute(const void *const *buffers, void *workspace) const = 0;
};

/// Plans graphs for one handle of cuDNN. It must outlive its plans.
class GraphPlanner {
public:
  virtual ~GraphPlanner() = default;
  /// The caller owns the plan. It is null if cuDNN has no suitable engine.
  virtual GraphPlan *plan(const ConvGraph &graph) = 0;
  virtual GraphPlan *plan(const AttentionGraph &graph) = 0;
  /// Why the last call of this planner, or of one of its plans, failed.
  virtual const char *getError() const = 0;
};

/// The library's only export. `architecture` is the GPU's compute capability, such as 90. `find`
/// gives a function of the cuDNN that the runtime has loaded, or null. The caller owns the result.
extern "C" GraphPlanner *makeDropforgePlanner(cudnnHandle_t handle, int architecture,
                                              void *(*find)(const char *name));

} // namespace dropforge::runtime::cuda

#endif
